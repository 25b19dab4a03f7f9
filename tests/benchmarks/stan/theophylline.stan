// One oral dose in each subject, integrated numerically (Dormand-Prince, tolerances 1e-6).
// The columns are the logs of absorption, clearance and volume. `centred` chooses their form.
functions {
  vector oral(real t, vector y, real absorption, real removal) {
    return [-absorption * y[1], absorption * y[1] - removal * y[2]]';
  }
}
data {
  int G; int T; vector[G] dose; array[G, T] real time; array[G] vector[T] conc;
  vector[3] prior_mean; int centred;
}
parameters { vector[3] mu; vector<lower=0>[3] tau; real<lower=0> sigma; matrix[G, 3] raw; }
transformed parameters {
  matrix[G, 3] theta;
  for (k in 1:3)
    for (g in 1:G) theta[g, k] = centred ? raw[g, k] : mu[k] + tau[k] * raw[g, k];
}
model {
  mu ~ normal(prior_mean, 1); tau ~ normal(0, 1); sigma ~ normal(0, 2);
  for (k in 1:3) raw[, k] ~ normal(centred ? mu[k] : 0, centred ? tau[k] : 1);
  for (g in 1:G) {
    // The solver takes no reading at the initial time, where the blood holds nothing.
    int first = time[g, 1] > 0 ? 1 : 2;
    array[T - first + 1] vector[2] y = ode_rk45(
      oral, [dose[g], 0]', 0, time[g, first:], exp(theta[g, 1]), exp(theta[g, 2] - theta[g, 3]));
    conc[g, first:] ~ normal(to_vector(y[, 2]) / exp(theta[g, 3]), sigma);
    if (first == 2) conc[g, 1] ~ normal(0, sigma);
  }
}
