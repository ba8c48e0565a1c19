// Only a product is identified.
parameters { vector<lower=0, upper=1>[3] p; }
model { 120 ~ binomial(600, prod(p)); }
