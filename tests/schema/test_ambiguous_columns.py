"""Columns whose names or values suggest the wrong role."""

import numpy as np
import pandas as pd
import pytest

import reportgen

Y_TRUE = ["ham", "spam", "ham", "ham"]
HAM_SPAM_PROBA = np.array([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3], [0.6, 0.4]])


def test_scores_with_truth_column_name_are_not_a_truth_copy(write):
    truth = write("t.csv", "id,target\n1,0\n2,1\n3,0\n")
    submission = write("p.csv", "id,target\n1,0.2\n2,0.7\n3,0.6\n")
    report = reportgen.compare(submission, truth_file=truth, score="target")
    assert report.models[0].get_value("accuracy") == 2 / 3


def test_id_column_is_not_treated_as_feature(write):
    submission = write("p.csv", "PassengerId,Survived\n892,0\n893,1\n894,1\n")
    report = reportgen.compare(submission, truth_file=write("t.csv", "target\n0\n1\n0\n"))
    assert report.models[0].get_value("accuracy") == 2 / 3


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_pairing_by_position_rejects_shuffled_index(write, suffix):
    shuffled = pd.DataFrame({"y_pred": Y_TRUE}).iloc[[1, 3, 0, 2]]
    getattr(shuffled, f"to_{suffix}")(f"p.{suffix}")
    with pytest.raises(reportgen.InputError, match=r"index.*out of order"):
        reportgen.compare(f"p.{suffix}", truth_file=write("t.txt", "\n".join(["label", *Y_TRUE])))


def test_pairing_by_position_accepts_index_of_test_split(write):
    pd.DataFrame({"y_pred": Y_TRUE}, index=[70, 3, 41, 9]).to_csv("p.csv")
    report = reportgen.compare("p.csv", truth_file=write("t.txt", "\n".join(["label", *Y_TRUE])))
    assert report.models[0].get_value("accuracy") == 1


def test_probability_order_that_contradicts_predictions_raises():
    arguments = {"proba": {"a": HAM_SPAM_PROBA}}
    report = reportgen.compare(Y_TRUE, {"a": Y_TRUE}, labels=["ham", "spam"], **arguments)
    assert report.models[0].get_value("roc_auc") == 1
    with pytest.raises(reportgen.InputError, match="not in the order 'spam', 'ham'"):
        reportgen.compare(Y_TRUE, {"a": Y_TRUE}, labels=["spam", "ham"], **arguments)


def test_misspelled_score_name_raises_instead_of_adding_model():
    def build_report(model_name, score_name):
        scores = {score_name: HAM_SPAM_PROBA[:, 1]}
        return reportgen.compare(Y_TRUE, {model_name: Y_TRUE}, scores=scores, positive="spam")

    with pytest.raises(reportgen.InputError, match=r"'svn'.*'svm'"):
        build_report("svm", "svn")
    assert len(build_report("model 1", "model 2").models) == 2
