"""Neal's funnel in ten dimensions: RMHMC follows its curvature into both tails of the scale."""

import stanlite

model = stanlite.Model.from_string("""
parameters {
  real v;
  vector[9] x;
}
model {
  v ~ normal(0, 3);
  x ~ normal(0, exp(v / 2));
}
""")
v = model.sample(algorithm="rmhmc", chains=2, iter_warmup=300, iter_sampling=400, seed=1)["v"]
print(f"P(v < -5) is {(v < -5).mean():.3f} and P(v > 5) is {(v > 5).mean():.3f}. Both should be near 0.048.")
