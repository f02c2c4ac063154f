"""Safe sets, tubes and safe exploration."""
