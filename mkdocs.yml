site_name: Surefoot
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options: {warnings: false}
nav:
  - index.md
  - tutorial.md
  - Learning: [learners.md, tuning.md]
  - Control: [closed-loop.md, sensing.md, deployment.md]
  - Safety: [filter.md, exploration.md, guarantee.md]
  - Studies: [studies.md, scaling.md, storage.md]
  - Papers: [lacki-paper.md, exploration-paper.md]
  - performance.md
  - api.md
  - architecture.md
