// A one-level nested logit, vectorised over cases, with choicec's default priors.
data {
  int<lower=1> N;
  int<lower=2> J;
  int<lower=1> K;
  int<lower=1> M;
  array[J] matrix[N, K] x;
  array[N] int<lower=1, upper=J> y;
  array[J] int<lower=1, upper=M> nest;
  vector<lower=0>[K] prior_sd;
}
transformed data {
  // The chosen alternatives' utilities are linear in the coefficients, so they are summed once.
  array[M] vector[N] in_nest = rep_array(zeros_vector(N), M);
  matrix[J, K] chosen_x = rep_matrix(0, J, K);
  vector[J] chosen_count = zeros_vector(J);
  for (n in 1 : N) {
    in_nest[nest[y[n]], n] = 1;
    chosen_x[y[n]] += x[y[n], n];
    chosen_count[y[n]] += 1;
  }
}
parameters {
  vector[J - 1] intercept;
  vector[K] beta;
  vector<lower=0, upper=1>[M] lambda;
}
model {
  vector[J] alpha = append_row(intercept, 0);
  array[M] vector[N] nest_sum = rep_array(zeros_vector(N), M);
  vector[N] total = zeros_vector(N);
  for (j in 1 : J) {
    real scale = 1 / lambda[nest[j]];
    nest_sum[nest[j]] += exp(x[j] * (beta * scale) + alpha[j] * scale);
  }
  for (m in 1 : M) {
    vector[N] log_nest_sum = log(nest_sum[m]);
    target += (lambda[m] - 1) * dot_product(in_nest[m], log_nest_sum);
    total += exp(lambda[m] * log_nest_sum);
  }
  target += sum((chosen_x * beta + chosen_count .* alpha) ./ lambda[nest]) - sum(log(total));
  intercept ~ normal(0, 5);
  beta ~ normal(0, prior_sd);
  lambda ~ beta(2, 1);
}
