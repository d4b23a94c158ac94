"""Training parameters: XGBoost's names, aliases, defaults and ranges."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Params:
    """Every parameter that glassboost implements, under its canonical name."""

    objective: str = "reg:squarederror"
    eval_metric: tuple[str, ...] = ()
    disable_default_eval_metric: bool = False
    base_score: tuple[float, ...] | None = None
    num_class: int = 0
    seed: int = 0
    nthread: int = 0
    device: str = "cpu"
    verbosity: int = 1

    eta: float = 0.3
    gamma: float = 0.0
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float = 0.0
    max_depth: int = 6
    max_leaves: int = 0
    max_bin: int = 256
    grow_policy: str = "depthwise"
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    monotone_constraints: tuple[int, ...] = ()
    interaction_constraints: tuple[tuple[int, ...], ...] = ()
    num_parallel_tree: int = 1
    multi_strategy: str = "one_output_per_tree"

    subsample: float = 1.0
    sampling_method: str = "uniform"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    negative_hessian: str = "keep"

    scale_pos_weight: float = 1.0
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5
    quantile_alpha: tuple[float, ...] = ()
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1.0
    lambdarank_pair_method: str = "topk"
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    lambdarank_unbiased: bool = False
    lambdarank_bias_norm: float = 1.0
    ndcg_exp_gain: bool = True
