"""A plan's loss and optimizer."""

import keras

from keras_tfm.recipes.recipe import Plan
from keras_tfm.training.loss import DistillationLoss, RDropLoss, SampledTokenLoss, TokenLoss
from keras_tfm.training.muon import Muon
from keras_tfm.training.schedule import Triangle


def loss_for(plan: Plan, pad_id: int, teacher: keras.Model | None) -> TokenLoss:
    if teacher is not None:
        return DistillationLoss(teacher, plan.label_smoothing, pad_id=pad_id)
    if plan.r_drop:
        return RDropLoss(plan.label_smoothing, weight=plan.r_drop, pad_id=pad_id)
    if plan.softmax_samples:
        return SampledTokenLoss(plan.label_smoothing, samples=plan.softmax_samples, pad_id=pad_id)
    return TokenLoss(plan.label_smoothing, pad_id=pad_id)


def optimizer_for(plan: Plan) -> keras.optimizers.Optimizer:
    options = {
        "learning_rate": Triangle(plan.learning_rate, plan.steps),
        "weight_decay": plan.weight_decay,
        "use_ema": bool(plan.average),
        "ema_momentum": plan.average,
        "gradient_accumulation_steps": plan.accumulate if plan.accumulate > 1 else None,
    }
    if plan.optimizer == "muon":
        optimizer = Muon(**options)
    else:
        optimizer = keras.optimizers.AdamW(beta_2=0.98, epsilon=1e-8, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "scale"])
    return optimizer
