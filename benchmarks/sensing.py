"""Compare learners and observers under real sensing: median tracking errors, by lap.

The α-β observer is tuned for each case and lap, on the very trials that score it.
"""

import argparse

import jax
import numpy as np

import surefoot as sf
from surefoot.experiments import sensing

BETAS = 0.0, 0.25, 0.5, 0.75, 1.0, 1.3, 1.6, 2.0, 2.4, 2.8, 3.2
GAINS = [(a, b) for a in (0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.5) for b in BETAS if 2 * a + b < 4]
CASES = {
    "wing": ("wing", {}),
    "arm": ("arm", {}),
    "quadrotor": ("quadrotor", {}),
    "arm, never repeating": ("arm", {"repeats": False}),
    "wing, labels at 40 Hz": ("wing", {"label_period": 0.025}),
}


def errors(name, options, trials):
    def trial(key, parts):
        case = sensing.scenario(name, key, **options)
        return sensing.lap_errors(key, case, parts[0], observer=parts[1])

    def run(learner=None, observer=None, trials=trials):
        laps = sf.monte_carlo(trial, trials, key=jax.random.key(0), args=(learner, observer))
        return np.median(laps, 0)[[0, -1]]

    rough = np.array([run(observer=sf.Observer(*gains), trials=20) for gains in GAINS])
    finalists = [GAINS[i] for i in np.unique(rough.argsort(0)[:3])]
    tuned = np.array([run(observer=sf.Observer(*gains)) for gains in finalists])
    print("α, β for the first and last laps:", *(finalists[i] for i in tuned.argmin(0)))
    yield from {"none": run(), "held label": run(sf.LastLabel()), "α-β": tuned.min(0)}.items()
    noise = 2 * 0.02 / options.get("label_period", 0.1)
    for label, learner in {
        "LACKI": sf.LACKI(noise),
        "sparse GP": sf.SparseGaussianProcess(2.0, 0.41 * noise, signal_std=10.0, budget=100),
        "linear": sf.LinearModel(),
    }.items():
        yield label, run(learner)
        yield f"{label} + observer", run(learner, sf.Observer())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"from {list(CASES)}")
    arguments = parser.parse_args()
    for case in arguments.cases:
        print(f"{case}: first and last laps, × 1,000")
        for label, (first, last) in errors(*CASES[case], arguments.trials):
            print(f"  {label:22}{1e3 * first:9.1f}{1e3 * last:9.1f}", flush=True)
