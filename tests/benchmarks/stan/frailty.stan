// Weibull accelerated failure times with right censoring and a Normal frailty on the log scale.
// Vectorised and non-centred.
data {
  int N; int M; int G;
  vector<lower=0>[N] time; array[N] int<lower=0, upper=1> event; matrix[N, M] X;
  array[N] int<lower=1, upper=G> group;
  real beta_sd; real log_k_sd; real frailty_scale;
}
transformed data {
  vector[N] log_time = log(time);
  vector[N] seen = to_vector(event);
  real n_event = sum(seen);
  // The events' linear term needs only these sums.
  real seen_log_time = dot_product(seen, log_time);
  row_vector[M] seen_X = seen' * X;
  vector[G] seen_in = rep_vector(0, G);
  for (n in 1:N) seen_in[group[n]] += event[n];
}
parameters { vector[M] beta; real<lower=0> k; real<lower=0> frailty_sd; vector[G] raw; }
transformed parameters { vector[G] frailty = frailty_sd * raw; }
model {
  beta ~ normal(0, beta_sd); k ~ lognormal(0, log_k_sd); frailty_sd ~ normal(0, frailty_scale);
  raw ~ std_normal();
  target += n_event * log(k) + k * (seen_log_time - seen_X * beta - dot_product(seen_in, frailty));
  target += -sum(exp(k * (log_time - X * beta - frailty[group])));
}
