"""The eight schools as people write them, with and without the rescaling of group effects.

Draws funnel.png.
"""

from pathlib import Path

import matplotlib.pyplot as plt

import stanlite

MODEL_DIRECTORY = Path(__file__).parents[1] / "models" / "schools-hierarchical"
model = stanlite.Model(MODEL_DIRECTORY / "model.stan", MODEL_DIRECTORY / "data.json")
runs = {
    "As written, with no halving of steps": model.sample(
        seed=1, reparameterize=False, max_halvings=0, transitions=1
    ),
    "stanlite's defaults": model.sample(seed=1),
}

figure, panels = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(9, 3.8), layout="constrained")
for panel, (title, fit) in zip(panels, runs.items()):
    gap, tau, diverged = fit["theta"][:, 0] - fit["mu"], fit["tau"], fit.sample_stats["diverging"].ravel()
    panel.scatter(gap, tau, s=3, alpha=0.4, linewidths=0)
    panel.scatter(gap[diverged], tau[diverged], s=12, color="C3", label=f"{diverged.sum()} divergences")
    panel.set(title=title, xlabel="theta[1] - mu", yscale="log", xlim=(-40, 50))
    panel.legend(loc="lower right")
    print(f"{title}: P(tau < 1) is {(tau < 1).mean():.3f}, and exactly 0.103")
panels[0].set_ylabel("tau")
figure.savefig("funnel.png", dpi=90)
