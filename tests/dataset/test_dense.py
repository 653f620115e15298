"""Dense tasks: masks and token tags, compared with scikit-learn on the flattened arrays."""

import gzip
import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import reportgen
from tests.support.loading import capture_bytes, find_missing_substrings, get_load_error, make_npy

_RNG = np.random.default_rng(15)
MASKS = _RNG.integers(3, size=(9, 6, 7))
LOGITS = _RNG.normal(size=(9, 3, 6, 7)) + 2 * np.eye(3)[MASKS].transpose(0, 3, 1, 2)
PRED_MASKS = LOGITS.argmax(axis=1)
EXPECTED_IOUS = sk.jaccard_score(MASKS.ravel(), PRED_MASKS.ravel(), average=None)
TAGS = np.array(["O", "B-PER", "I-PER"])
LENGTHS = [42, 5, 1, 0, 17, 30, 8, 2, 12]
TRUE_TAGS, PRED_TAGS = (
    [TAGS[image.ravel()[:length]].tolist() for image, length in zip(codes, LENGTHS, strict=True)]
    for codes in (MASKS, PRED_MASKS)
)


def check_mask_report(report):
    model = report.models[-1]
    assert model.per_class["iou"].value == pytest.approx(EXPECTED_IOUS)
    assert (report.rank_by.key, model.test_set.row_count, model.test_set.group_count) == (
        "macro_iou",
        378,
        9,
    )


@pytest.mark.parametrize(
    "predictions",
    [
        PRED_MASKS,
        PRED_MASKS.astype(np.float32),
        PRED_MASKS[:, None],
        list(PRED_MASKS),
        PRED_MASKS.tolist(),
        LOGITS,
        LOGITS.transpose(0, 2, 3, 1),
    ],
)
def test_mask_arrays_of_codes_or_scores_match_sklearn_iou(predictions):
    check_mask_report(reportgen.compare(MASKS, predictions))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.npy", make_npy(PRED_MASKS, ">i2")),
        ("p.npy", make_npy(np.asfortranarray(PRED_MASKS))),
        ("p.npy.gz", gzip.compress(make_npy(LOGITS))),
        ("p.npz", capture_bytes(lambda file: np.savez_compressed(file, PRED_MASKS))),
    ],
    ids=range(4),
)
def test_mask_files_match_sklearn_iou(write, name, content):
    truth_path = write("t.npy", make_npy(MASKS))
    check_mask_report(reportgen.compare(write(name, content), truth_file=truth_path))


def test_npz_files_with_same_truth_are_paired_and_sliced(write):
    def make_archive(predictions):
        return capture_bytes(
            lambda file: np.savez(file, y_true=MASKS, y_pred=predictions, night=np.arange(9) < 4)
        )

    files = [write("a.npz", make_archive(MASKS)), write("b.npz", make_archive(PRED_MASKS))]
    report = reportgen.compare(files, slices="night")
    check_mask_report(report)
    assert report.is_paired
    assert [result.models[0].test_set.group_count for result in report.slices] == [5, 4]


def test_npz_with_images_and_scalar_labels_is_single_label(write):
    archive = capture_bytes(
        lambda file: np.savez(file, x=MASKS, y_true=np.arange(9) % 2, y_pred=np.ones(9))
    )
    assert reportgen.compare(write("p.npz", archive)).to_dict()["task"] == "single"


def test_mask_files_in_directory_are_runs(write):
    for seed, predictions in enumerate((MASKS, PRED_MASKS)):
        write(f"unet/seed{seed}.npy", make_npy(predictions))
    (model,) = reportgen.compare("unet", truth_file=write("t.npy", make_npy(MASKS))).models
    assert model.get_value("macro_iou") == pytest.approx((1 + EXPECTED_IOUS.mean()) / 2)


def test_image_grouping_equals_explicit_group_column():
    dense = reportgen.compare(MASKS, PRED_MASKS).models[0].metrics["balanced_accuracy"]
    flat = reportgen.compare(
        MASKS.ravel(), PRED_MASKS.ravel(), group=np.arange(9).repeat(42), task="dense"
    )
    assert dense == flat.models[0].metrics["balanced_accuracy"]
    patients = reportgen.compare(MASKS, PRED_MASKS, group=np.arange(9) // 3)
    assert "378 test pixels in 3 groups" in str(patients)


def test_mask_counting_uses_bounded_memory(write):
    masks = np.zeros((200, 256, 512), np.uint8)
    masks[:, :9] = 1
    truth, predictions = write("t.npy", make_npy(masks)), write("p.npy", make_npy(masks[:, ::-1]))
    reportgen.compare(MASKS, PRED_MASKS)
    tracemalloc.start()
    report = reportgen.compare(predictions, truth_file=truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.test_set.row_count == masks.size > 5 * peak


@pytest.mark.parametrize("input_format", ["lists", "frame", "jsonl", "csv"])
def test_token_tags_in_any_format_match_sklearn_f1(write, input_format):
    tokens = [["word"] * length for length in LENGTHS]
    frame = pl.DataFrame({"tokens": tokens, "labels": TRUE_TAGS, "crf": PRED_TAGS})
    data = {
        "lists": lambda: (TRUE_TAGS, PRED_TAGS),
        "frame": lambda: (frame,),
        "jsonl": lambda: (write("p.jsonl", frame.write_ndjson()),),
        "csv": lambda: (write("p.csv", frame.to_pandas().map(list).to_csv()),),
    }[input_format]()
    report = reportgen.compare(*data)
    expected = sk.f1_score(sum(TRUE_TAGS, []), sum(PRED_TAGS, []), average="macro")  # noqa: RUF017
    assert report.models[0].get_value(report.rank_by.key) == pytest.approx(expected)
    assert "117 test tokens in 8 sentences" in str(report)
    assert report.get_finding("token_level")


def test_token_examples_show_matching_words():
    words = [[f"w{row}.{index}" for index in range(length)] for row, length in enumerate(LENGTHS)]
    report = reportgen.compare(
        pl.DataFrame({"words": words, "y_true": TRUE_TAGS, "y_pred": PRED_TAGS}), show="words"
    )
    assert report.examples.rows
    for example in report.examples.rows:
        row, index = map(int, example.values[0][1:].split("."))
        assert (example.actual, *example.predicted.values()) == (
            TRUE_TAGS[row][index],
            PRED_TAGS[row][index],
        )


def test_padded_batch_ignores_padding_tokens(write):
    labels, logits = MASKS.reshape(9, 42).copy(), LOGITS.reshape(9, 3, 42).transpose(0, 2, 1)
    labels[:, 30:] = -100
    expected = np.mean(labels[:, :30] == logits.argmax(axis=2)[:, :30])
    archive = write(
        "p.npz", capture_bytes(lambda file: np.savez(file, label_ids=labels, predictions=logits))
    )
    truth = write("t.npy", make_npy(labels))
    predictions = write("p.npy", make_npy(logits.argmax(axis=2)))
    for report in (
        reportgen.compare(labels, logits),
        reportgen.compare(labels, logits.argmax(axis=2)),
        reportgen.compare(archive),
        reportgen.compare(predictions, truth_file=truth),
    ):
        assert report.models[0].get_value("accuracy") == pytest.approx(expected)
        assert (report.rank_by.key, report.test_set.group_count) == ("macro_f1", 9)


@pytest.mark.parametrize(
    ("truth", "predictions", "options", "substrings"),
    [
        (MASKS, PRED_MASKS[:, :5], {}, ["(5, 7)", "(6, 7)"]),
        (MASKS, PRED_MASKS.transpose(0, 2, 1), {}, ["(7, 6)", "(6, 7)"]),
        (MASKS, PRED_MASKS[:8], {}, ["9", "8"]),
        (MASKS, LOGITS[:, 0], {}, ["single score", "there are 3"]),
        (LOGITS[:, 0], PRED_MASKS, {}, ["not integers"]),
        (MASKS, PRED_MASKS, {"task": "single"}, ["--task dense"]),
        (np.where(MASKS == 2, 255, MASKS), PRED_MASKS % 2, {}, ["--ignore"]),
        (
            TRUE_TAGS,
            [PRED_TAGS[0], PRED_TAGS[1][1:], *PRED_TAGS[2:]],
            {},
            ["4 tags for row 2", "has 5"],
        ),
        ([0, 1, 1], [0, 1, 0], {"task": "dense"}, ["--group"]),
    ],
)
def test_invalid_dense_input_raises_with_details(truth, predictions, options, substrings):
    assert not find_missing_substrings(get_load_error(truth, predictions, **options), *substrings)


def test_truncated_mask_file_raises(write):
    assert "damaged" in get_load_error(
        write("p.npy", make_npy(PRED_MASKS)[:-9]), truth_file=write("t.npy", make_npy(MASKS))
    )


def test_one_hot_masks_and_declared_logits_are_decoded():
    one_hot = np.eye(3, dtype=int)[MASKS]
    check_mask_report(reportgen.compare(one_hot, LOGITS, logits=True))
    check_mask_report(reportgen.compare(one_hot.transpose(0, 3, 1, 2), np.eye(3)[PRED_MASKS]))


@pytest.mark.parametrize(
    ("options", "threshold"),
    [
        ({"thresholds": 0.3}, 0.3),
        ({"logits": True}, 0),
        ({"logits": True, "thresholds": 0.8}, 1.3863),
    ],
)
def test_single_score_channel_is_thresholded(options, threshold):
    truth, scores = MASKS == 1, LOGITS[:, 1:2]
    expected = sk.jaccard_score(truth.ravel(), (scores >= threshold).ravel(), average=None)
    (model,) = reportgen.compare(truth.astype(int), scores, **options).models
    assert model.per_class["iou"].value == pytest.approx(expected)
    assert "--threshold" in get_load_error(truth.astype(int), scores)


def test_unused_threshold_outside_unit_interval_raises_with_logits():
    truth, scores = (MASKS == 1).astype(int), {"a": LOGITS[:, 1:2]}
    assert "between 0 and 1" in get_load_error(truth, scores, logits=True, threshold=["5", "a=0.8"])
