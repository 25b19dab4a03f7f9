// Estimates within clusters. form: 1 non-centred; 2 the same, with the rows' effects integrated
// out; 3 with the clusters' integrated out too. Integrated effects are drawn afterwards.
data {
  int N, G;
  array[N] int cluster;
  vector[N] y, v;
  int<lower=1, upper=3> form;
}
transformed data {
  vector[N] se = sqrt(v);
  matrix[G, N] member = rep_matrix(0, G, N);
  for (i in 1:N) member[cluster[i], i] = 1;
}
parameters {
  real mu;
  real<lower=0> tau, omega;
  vector[form < 3 ? G : 0] between;
  vector[form < 2 ? N : 0] within;
}
model {
  mu ~ normal(0, 10); tau ~ normal(0, 1); omega ~ normal(0, 1);
  between ~ std_normal(); within ~ std_normal();
  if (form == 1) {
    y ~ normal((mu + omega * between)[cluster] + tau * within, se);
  } else if (form == 2) {
    y ~ normal((mu + omega * between)[cluster], sqrt(v + square(tau)));
  } else {
    vector[N] w = inv(v + square(tau));
    vector[G] precision = member * w + inv_square(omega);
    y ~ normal(mu, inv_sqrt(w));
    target += sum(square(member * (w .* (y - mu))) ./ precision - log(precision)) / 2 - G * log(omega);
  }
}
generated quantities {
  vector[G] level;
  vector[N] effect;
  {
    vector[N] w = inv(v + square(tau));
    if (form < 3) {
      level = mu + omega * between;
    } else {
      vector[G] precision = member * w + inv_square(omega);
      level = mu + to_vector(normal_rng(member * (w .* (y - mu)) ./ precision, inv_sqrt(precision)));
    }
    if (form == 1) {
      effect = level[cluster] + tau * within;
    } else {
      vector[N] trust = square(tau) * w;
      effect = to_vector(normal_rng(y .* trust + level[cluster] .* (1 - trust), sqrt(v .* trust)));
    }
  }
}
