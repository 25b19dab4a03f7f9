// An SIR epidemic with negative binomial counts (Dormand-Prince, tolerances 1e-6).
functions {
  vector sir(real t, vector y, real beta, real gamma, real N) {
    real infections = beta * y[1] * y[2] / N;
    return [-infections, infections - gamma * y[2]]';
  }
}
data { int T; real N; array[T] real day; array[T] int in_bed; }
parameters { real<lower=0> beta, gamma, kappa; }
model {
  beta ~ lognormal(0.5, 0.5); gamma ~ lognormal(-1, 0.5); kappa ~ lognormal(2, 1);
  in_bed ~ neg_binomial_2(ode_rk45(sir, [N - 1, 1]', 0, day, beta, gamma, N)[, 2], kappa);
}
