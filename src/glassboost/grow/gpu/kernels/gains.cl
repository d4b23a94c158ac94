// Weights and gains. Each operation has the precision and the order of its twin in `grow/rules.py`
// and `grow/cpu/gains.py`: gains are compared as floats, so one other rounding is another tree.

typedef struct {
  double reg_lambda, reg_alpha, max_delta_step, min_child_weight, gamma, min_gain;
  i64 max_cat_to_onehot, max_cat_threshold, is_monotone;
} Rules;

typedef struct {
  double min_hess;
  float lower, upper, direction;
} Limits;

typedef struct { double grad, hess; } Real;

#define UNBOUNDED 3.402823466e38f
#define NO_KEY (-2147483647 - 1)

FUNCTION Real real_of(Sum sum, Real unit) {
  Real real = {sum.grad * unit.grad, sum.hess * unit.hess};
  return real;
}

FUNCTION double shrunk(double grad, Rules rules) {
  return MOST(grad - rules.reg_alpha, 0.0) + LEAST(grad + rules.reg_alpha, 0.0);
}

FUNCTION float free_weight(Real sum, double min_hess, Rules rules) {
  if (!(sum.hess >= min_hess && sum.hess > 0)) return 0.0f;
  double weight = -shrunk(sum.grad, rules) / (sum.hess + rules.reg_lambda);
  if (rules.max_delta_step > 0)
    weight = LEAST(MOST(weight, -rules.max_delta_step), rules.max_delta_step);
  return (float)weight;
}

FUNCTION float bounded_weight(Real sum, Limits limits, Rules rules) {
  float weight = free_weight(sum, limits.min_hess, rules);
  return LEAST(MOST(weight, limits.lower), limits.upper);
}

FUNCTION float plain_score(Real sum, Rules rules) {
  double pull = shrunk(sum.grad, rules);
  return sum.hess > 0 ? (float)(pull * pull) / (float)(sum.hess + rules.reg_lambda) : 0.0f;
}

FUNCTION float score_at(float weight, Real sum, Rules rules) {
  float curvature = (float)sum.hess + (float)rules.reg_lambda;
  float score = -(2.0f * (float)sum.grad * weight + curvature * (weight * weight));
  return sum.hess > 0 ? score : 0.0f;
}

FUNCTION double output_score(Real sum, double min_hess, Rules rules) {
  return -(double)free_weight(sum, min_hess, rules) * shrunk(sum.grad, rules);
}

FUNCTION double bounded_score(float weight, Real sum, Rules rules) {
  double wide = weight, pull = 2 * (sum.grad * wide + rules.reg_alpha * MOST(wide, -wide));
  return -(pull + (sum.hess + rules.reg_lambda) * (wide * wide));
}

typedef struct { float left, right; } Weights;

FUNCTION Weights ordered_weights(Real left, Real right, Limits limits, Rules rules) {
  Weights weights = {bounded_weight(left, limits, rules), bounded_weight(right, limits, rules)};
  if (!((weights.right - weights.left) * limits.direction >= 0)) {
    Real halved = {(left.grad + right.grad) / 2, (left.hess + right.hess) / 2};
    float common = free_weight(halved, 0.0, rules);
    float least = LEAST(weights.left, weights.right), most = MOST(weights.left, weights.right);
    weights.left = weights.right = LEAST(MOST(common, least), most);
  }
  return weights;
}

// One output's scores in both children.
FUNCTION double ordered_scores(Real left, Real right, Limits limits, Rules rules) {
  Weights weights = ordered_weights(left, right, limits, rules);
  return bounded_score(weights.left, left, rules) + bounded_score(weights.right, right, rules);
}

// Turns a float's bits into an integer that sorts as the float does, and back.
FUNCTION int flip(int bits) { return bits ^ ((bits >> 31) & 0x7FFFFFFF); }

FUNCTION int key_of(float gain) {
  int bits = BITS_OF_FLOAT(gain);
  return (bits & 0x7FFFFFFF) < 0x7F800000 ? flip(bits) : NO_KEY;
}

FUNCTION int scalar_key(Real left, Real right, Real total, Limits limits, Rules rules) {
  if (LEAST(left.hess, right.hess) < limits.min_hess) return NO_KEY;
  if (!rules.is_monotone && !(rules.max_delta_step > 0))
    return key_of(plain_score(left, rules) + plain_score(right, rules) - plain_score(total, rules));
  float left_weight = bounded_weight(left, limits, rules);
  float right_weight = bounded_weight(right, limits, rules);
  if (!((right_weight - left_weight) * limits.direction >= 0)) return NO_KEY;
  float after = score_at(left_weight, left, rules) + score_at(right_weight, right, rules);
  return key_of(after - score_at(bounded_weight(total, limits, rules), total, rules));
}
