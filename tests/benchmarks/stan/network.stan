// A random-effects network of binomial arms. Each trial's contrasts are orthogonal, so that they
// are independent a priori, and its baseline is the size-weighted mean of its arms' log odds.
data {
  int A, S, T, W;
  array[A] int r, n, study;
  matrix[A - S, T - 1] X;
  // The sparse map from contrasts to arms.
  vector[W] w;
  array[W] int v;
  array[A + 1] int u;
  int<lower=0, upper=1> centred;
}
parameters {
  vector[S] mu;
  vector[A - S] raw;
  vector[T - 1] d;
  real<lower=0> tau;
}
transformed parameters {
  vector[A - S] delta = centred ? raw : X * d + tau * raw;
}
model {
  mu ~ normal(0, 100); d ~ normal(0, 100); tau ~ normal(0, 5);
  if (centred) raw ~ normal_id_glm(X, 0, d, tau); else raw ~ std_normal();
  r ~ binomial_logit(n, mu[study] + csr_matrix_times_vector(A, A - S, w, v, u, delta));
}
