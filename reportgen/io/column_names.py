"""Infer the role of a column from its name alone."""

import re
from functools import lru_cache

ID_COLUMN = "id"
SCORE_COLUMN = "y_score"

# fmt: off
_TARGET_WORDS = {"true", "truth", "actual", "gold", "groundtruth", "gt"}
_TARGET_HINTS = {"expected", "reference", "correct", "real", "human", "observed", "annotated"}
_LABEL_WORDS = {"y", "label", "labels", "class", "classes", "target", "ground", "value", "category"}
_PREDICTION_WORDS = {
    "pred", "preds", "ypred", "predict", "predicted", "prediction", "predictions",
    "yhat", "hat"}
_SCORE_WORDS = {
    "p", "prob", "probs", "proba", "probas", "probability", "probabilities", "score", "scores",
    "conf", "confidence", "logits", "logprobs"}
# Last words of columns that record when and where a row was predicted, or whether correctly.
_BOOKKEEPING_SUFFIXES = {
    "at", "date", "time", "timestamp", "ms", "latency", "fold", "seed", "run", "repeat", "split",
    "epoch", "batch", "weight", "count", "correct", "incorrect", "wrong", "error", "errors",
    "match", "mismatch", "mispredicted", "misclassified", "acc", "tp", "fp", "fn", "tn"}
_ID_SUFFIXES = {"id", "idx", "index", "uid", "uuid", "key"}
# Last words of columns that hold the classified input or its origin.
_CONTEXT_SUFFIXES = {
    "text", "sentence", "token", "word", "prompt", "question", "input", "review", "caption",
    "title", "note", "notes", "comment", "comments", "remarks", "description", "message", "path",
    "file", "filename", "image", "url", "name", "site", "region", "country", "city", "language",
    "lang", "source", "dataset", "device", "channel", "status", "group", "segment"}
_FEATURE_PATTERN = re.compile(
    r"\b(is|has|sex|gender|male|female|smoker|flag|feature|feat|annotator|rater|human|noisy)\d*\b"
    r"|^[xf] ?\d+$")
_MODEL_PATTERN = re.compile(
    r"\b(model|clf|classifier|baseline|candidate|champion|challenger|old|new|prod|production|dummy"
    r"|majority|ensemble|forest|rf|xgb|xgboost|lgbm|lightgbm|catboost|gbm|svm|svc|knn|tree|lr"
    r"|logreg|logistic|bayes|mlp|cnn|lstm|llm|gpt|llama|vit|\w*bert\w*|\w*net)\d*\b"
    r"|^([a-e]|[mv] ?\d+)$")
# fmt: on
_PREDICTION_PATTERN = re.compile(r".*pred(s|ict|icted|ictions?)?(label|class)?\d*|y?pred[a-z]{1,3}")
_TARGET_PATTERN = re.compile(r"y(true|test)|(true|actual|gold)(label|class)s?")
_MODEL_COLUMN_PATTERN = re.compile(
    r"(model|classifier|clf|estimator|learner|method|algorithm|system)(name)?"
)
_INDEX_PATTERN = re.compile(
    r"column 1|unnamed: \d+|index|level_0|__index_level_\d+__", re.IGNORECASE
)
_GENERIC_WORDS = _PREDICTION_WORDS | _SCORE_WORDS | _LABEL_WORDS | _TARGET_WORDS
_NON_PREDICTION_SUFFIXES = _SCORE_WORDS - {"p"} | _ID_SUFFIXES | _BOOKKEEPING_SUFFIXES


@lru_cache(maxsize=2**17)
def split_words(name: str) -> tuple[str, ...]:
    """Return the case-folded words of `name`, split at punctuation and camelCase boundaries."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def normalize_name(name: str) -> str:
    """Return a comparison key for `name`, which is equal for `y_true`, `Y True` and `yTrue`."""
    return "".join(split_words(name)) or name.strip()


def extract_model_name(name: str) -> str:
    """Return `name` without generic words: "forest" for `pred_forest`, and "" for `y_pred`."""
    return " ".join(word for word in split_words(name) if word not in _GENERIC_WORDS)


def is_target_name(name: str) -> bool:
    """Return whether `name` denotes the true labels: `actual`, `gold_label`, not `actual_cost`."""
    specific_words = set(split_words(name)) - _LABEL_WORDS
    if specific_words and specific_words <= _TARGET_WORDS:
        return True
    return _TARGET_PATTERN.fullmatch(normalize_name(name)) is not None


def has_target_hint(name: str) -> bool:
    """Return whether a word of `name` suggests the true labels: `true_species`, `expected`."""
    return not (_TARGET_WORDS | _TARGET_HINTS).isdisjoint(split_words(name))


def is_label_name(name: str) -> bool:
    """Return whether `name` usually denotes the true labels, but a prediction in some tools."""
    return normalize_name(name) in ("label", "labels", "labelids", "target", "obs", "y")


def is_possible_target_name(name: str) -> bool:
    """Return whether `name` certainly (`y_true`) or usually (`label`) denotes the true labels."""
    return is_target_name(name) or is_label_name(name)


def is_prediction_name(name: str) -> bool:
    """Return whether `name` denotes predicted labels: `rfPred`, not `predator` or `pred_score`."""
    words = split_words(name)
    has_keyword = normalize_name(name) == "yhat" or any(map(_PREDICTION_PATTERN.fullmatch, words))
    return has_keyword and _NON_PREDICTION_SUFFIXES.isdisjoint(words[-1:])


def is_score_name(name: str) -> bool:
    """Return whether `name` has a word such as `score`, `proba` or `logits`."""
    return not _SCORE_WORDS.isdisjoint(split_words(name))


def is_bookkeeping_name(name: str) -> bool:
    """Return whether `name` denotes an id or evaluation metadata: `fold`, `is_correct`."""
    words = split_words(name)
    is_id = _PREDICTION_WORDS.isdisjoint(words) and not _ID_SUFFIXES.isdisjoint(words[-1:])
    return is_id or not _BOOKKEEPING_SUFFIXES.isdisjoint(words[-1:]) or words[:1] == ("acc",)


def is_context_name(name: str) -> bool:
    """Return whether `name` denotes the classified input or its origin: `text`, `site`."""
    return not _CONTEXT_SUFFIXES.isdisjoint(split_words(name)[-1:])


def is_feature_name(name: str) -> bool:
    """Return whether `name` denotes an input feature or an annotation: `is_smoker`, `x1`."""
    return _FEATURE_PATTERN.search(" ".join(split_words(name))) is not None


def is_model_name(name: str) -> bool:
    """Return whether `name` looks like the name of a model: `baseline`, `xgb`, `v2`."""
    return _MODEL_PATTERN.search(extract_model_name(name)) is not None and not is_feature_name(name)


def is_model_column_name(name: str) -> bool:
    """Return whether `name` denotes a column whose values are model names: `model`, `method`."""
    return _MODEL_COLUMN_PATTERN.fullmatch(normalize_name(name)) is not None


def is_index_name(name: str) -> bool:
    """Return whether `name` is that of a saved data frame index: `Unnamed: 0`, `level_0`."""
    return _INDEX_PATTERN.fullmatch(name) is not None


def is_conventional_name(name: str) -> bool:
    """Return whether `name` is a standard column name, and thus not a data value or a title."""
    words = split_words(name)
    return (
        is_possible_target_name(name)
        or normalize_name(name) in (ID_COLUMN, normalize_name(SCORE_COLUMN))
        or (len(words) <= 4 and not _PREDICTION_WORDS.isdisjoint(words))
    )
