// Weibull hazards for competing causes, with shared covariates, vectorised.
// A cause's events enter only through sums, which are taken once.
data {
  int N; int M; int C;
  vector<lower=0>[N] time; array[N] int<lower=0, upper=C> cause; matrix[N, M] X;
  real beta_sd;
}
transformed data {
  vector[N] log_time = log(time);
  vector[C] events = zeros_vector(C);
  vector[C] event_log_time = zeros_vector(C);
  array[C] row_vector[M] event_x = rep_array(zeros_row_vector(M), C);
  for (n in 1:N) if (cause[n]) {
    events[cause[n]] += 1;
    event_log_time[cause[n]] += log_time[n];
    event_x[cause[n]] += X[n];
  }
}
parameters { array[C] vector[M] beta; vector<lower=0>[C] k; }
model {
  k ~ lognormal(0, 1);
  for (c in 1:C) {
    beta[c] ~ normal(0, beta_sd);
    target += events[c] * log(k[c]) + k[c] * (event_log_time[c] - event_x[c] * beta[c]);
    target += -sum(exp(k[c] * (log_time - X * beta[c])));
  }
}
