"""A checkpoint's generation settings, as options of our search."""

from typing import Any

from keras_tfm.decoding.options import MAX_LENGTH
from keras_tfm.interop.families import Config

_SAME_NAMES = "min_length", "no_repeat_ngram_size", "length_penalty"
# Settings that would change the text, with the values at which they do not.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "typical_p"), 1),
    **dict.fromkeys(("num_beam_groups", "guidance_scale"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("min_p", "penalty_alpha"), 0),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "force_words_ids")),
    **dict.fromkeys(("forced_decoder_ids", "sequence_bias", "stop_strings")),
    **dict.fromkeys(("forced_bos_token_id", "exponential_decay_length_penalty")),
}


def search_of(config: Config, generation: dict[str, Any], prefix: str) -> dict[str, Any]:
    """From `generation_config.json`, or else the config; then the task that has this prefix."""
    tasks = config.get("task_specific_params", {}).values()
    task: dict[str, Any] = next(
        (x for x in tasks if x.get("prefix", "").strip() == prefix.strip() != ""), {}
    )
    given = Config(config.owner, (generation or config.values) | task)
    given.require(**_NEUTRAL)
    if given.get("bad_words_ids", []) not in ([], [[config.special_ids.pad]]):
        raise given.refusal("bad_words_ids", "the padding id alone")

    search = {name: given.get(name, None) for name in _SAME_NAMES}
    search["beam_size"] = given.get("num_beams", None)
    if given.get("do_sample", False):
        given.require(num_beams=1)
        usual = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}
        search |= {name: given.get(name, value) or None for name, value in usual.items()}
    if fewest := given.get("min_new_tokens", 0):
        search["min_length"] = fewest + 1
    # There a length counts the start token, and any end token that is forced at the limit.
    if most := given.get("max_new_tokens", given.get("max_length", 1) - 1):
        is_forced = given.get("forced_eos_token_id", None) is not None
        search["max_length"] = min(max(most - is_forced, 1), MAX_LENGTH)
    return {name: value for name, value in search.items() if value is not None}
