"""Inference of the truth column, the model columns and the model names."""

import pytest

from tests.support.loading import (
    CSV,
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
)


def write_csv(write, text, name="p.csv"):
    """Write `text`, whose rows are separated by spaces, and return the path."""
    return write(name, join_lines(*text.split()))


@pytest.mark.parametrize(
    ("text", "expected_models"),
    [
        ("actual,a,b,note cat,cat,dog,x dog,dog,dog,y", ["a", "b"]),
        ("label,pred,baseline cat,cat,dog dog,dog,dog", ["pred", "baseline"]),
        ("y_true,old,new cat,cat,ERROR dog,dog,ERROR dog,cat,dog", ["old", "new"]),
        ("y_true,forest,correct,is_mispredicted,fold 0,0,1,0,0 1,0,0,1,1", ["p"]),
        ("y,a,b 0,0,1 1,1,1", ["a", "b"]),
        ("y,a,b 0,0.0,False 1,1.0,True", ["a", "b"]),
        ("y,a,b -1,-1,-1 1,+1,1.000000000000000000e+00 1,+1,1.000000000000000000e+00", ["a", "b"]),
        ("id,y,a,b 0,0,0,1 1,1,1,1", ["a", "b"]),
        ("truth,label,b cat,dog,cat dog,dog,cat", ["label", "b"]),
        ("y,pred1,pred2,predicted_at,pred_time 0,0,1,2024,1 1,1,1,2025,0", ["pred1", "pred2"]),
        ("y,pred_a,pred_b,predictor_age 0,0,1,1 1,1,1,40 1,1,1,50", ["pred_a", "pred_b"]),
        ("y,pred_a,pred_b,predator cat,cat,dog,fox dog,dog,dog,wolf", ["pred_a", "pred_b"]),
        ("y,rfPred,svm_preds,ypred 0,0,1,1 1,1,1,0", ["rfPred", "svm_preds", "ypred"]),
    ],
)
def test_inference_finds_model_columns(write, text, expected_models):
    assert LoadResult(write_csv(write, text)).models == expected_models


@pytest.mark.parametrize(
    ("text", "substrings"),
    [
        ("target,label,a cat,dog,cat", ["'target', 'label'", "--truth"]),
        ("y_true,gold_label,a cat,dog,cat", ["'y_true', 'gold_label'", "--truth"]),
        ("label,expected cat,dog dog,dog", ["'label', 'expected'", "--truth"]),
        ("truth,label,a cat,cat,dog dog,dog,dog", ["copy of the truth", "--pred 'label'"]),
        ("y,pred,steady cat,cat,dog dog,dog,dog", ["--pred 'pred' --pred 'steady'"]),
        ("y,old,steady cat,cat,ERROR dog,dog,ERROR", ["failures", "--pred 'steady'"]),
        ("y,old,steady cat,cat, dog,dog,", ["blanks", "--pred 'steady'"]),
        ("y,old,steady cat,cat,? dog,dog,? dog,dog,dog", ["under half", "--pred 'steady'"]),
        ("y,forest,insured 0,0,1 1,1,1 0,0,0 1,1,0", ["feature", "--pred 'forest'"]),
        ("y,pred,count a,a,9 a,b,2 b,a,1 b,b,7", ["--count 'count'"]),
        ("variable,y,pred rf,a,a rf,b,a svm,a,b", ["--model-column 'variable'"]),
        ("method,y,pred one,a,a one,b,a two,a,b two,b,b", ["--model-column 'method'"]),
        ("0.25,0.75 0.5,0.5 0.1,0.9 0.2,0.8 0.3,0.7", ["--no-header"]),
        ("y,forest,xgb 0,0,0.2 1,1,0.7", ["--score 'xgb'"]),
        ("species,guess cat,cat dog,cat dog,dog", ["'species', 'guess'", "--truth"]),
        ("y,smoker,forest,age 0,1,0,40 1,1,1,50", ["feature", "--pred"]),
        ("y,note,city cat,x,Rome dog,y,Oslo", ["no column holds predicted", "--pred"]),
        ("y,old_pred,old_p_a,old_p_b a,a,0.8,0.2 b,b,0.3,0.7", ["--proba 'old_p_'"]),
        ("y,prediction 0,0.2 1,0.9", ["--score 'prediction'"]),
        (
            "y,pred_a,pred_b cat,cat,0 dog,dog,1",
            ["'pred_b'", "'0', '1'", "'cat', 'dog'", "--names"],
        ),
    ],
)
def test_ambiguous_column_error_names_resolving_option(write, text, substrings):
    assert not find_missing_substrings(get_load_error(write_csv(write, text)), "p.csv", *substrings)


@pytest.mark.parametrize(
    ("text", "truth", "model"),
    [
        ("gold_label,label cat,dog", "gold_label", "label"),
        ("label,y_test cat,dog", "y_test", "label"),
        ("obs,True_Class,pred 1,cat,dog", "True_Class", "pred"),
        ("true_species,label,pred_species cat,x,dog", "true_species", "pred_species"),
        ("y_true,gold_label,pred cat,cat,dog", "y_true", "pred"),
    ],
)
def test_truth_inference_prefers_explicit_truth_name(write, text, truth, model):
    result = LoadResult(write_csv(write, text + " " + text.split()[1].replace("dog", "cat")))
    assert [use.names for use in result.records[0].columns] == [(truth,), (model,)]


def test_truth_inference_skips_continuous_y_column(write):
    rows = [f"{n / 7},{n / 9},{n % 2},1" for n in range(40)]
    assert LoadResult(write("p.csv", join_lines("x,y,label,pred", *rows))).classes == ["0", "1"]


@pytest.mark.parametrize(
    "first_rows", [["cat,cat,bird"] * 1100, ["cat,cat,ERROR", "dog,dog,timeout"] * 550]
)
def test_model_with_no_class_in_first_rows_is_inferred(write, first_rows):
    rows = [*first_rows, *["dog,dog,dog", "cat,cat,cat"] * 800]
    path = write("p.csv", join_lines("y,steady,keen", *rows))
    assert LoadResult(path).models == ["steady", "keen"]


def test_derived_column_is_not_a_model(write):
    rows = [(n % 2, n % 2 if n % 5 else 1 - n % 2) for n in range(30)]
    text = join_lines("y,forest,ok,kind", *(f"{y},{p},{int(y == p)},{'ab'[y]}" for y, p in rows))
    (record,) = LoadResult(write("p.csv", text)).records
    expected = {"ok": "follows from forest", "kind": "follows from the truth"}
    assert record.unused_column_reasons == expected


def test_fractional_class_missing_from_truth_sample_is_a_label(write):
    rows = ["1,1.5"] * 1100 + ["1.5,1.5"]
    assert LoadResult(write("p.csv", join_lines("y,pred", *rows))).classes == ["1", "1.5"]


def test_column_options_ignore_case_and_suggest_nearest_name(write):
    path = write_csv(write, "Species,My_Model,x=1 cat,cat,dog dog,cat,dog")
    assert LoadResult(path, truth="species", pred=["a=my model", "x=1"]).models == ["a", "x=1"]
    assert "Did you mean 'Species'" in get_load_error(path, truth="specie")


@pytest.mark.parametrize("name", ["1.0", "+1", "1.50"])
def test_numeric_model_name_is_preserved(write, name):
    assert LoadResult(write_csv(write, f"y,{name},2.0 a,a,b b,b,b")).models == [name, "2.0"]
    long_table = write_csv(write, f"model,y,pred {name},a,a 2.0,a,b")
    assert LoadResult(long_table, model_column="model").models == [name, "2.0"]
    assert LoadResult([0, 1], {name: [0, 1]}).models == [name]


@pytest.mark.parametrize(
    ("paths", "expected_models"),
    [
        (["forest.csv", "boosted.csv"], ["forest", "boosted"]),
        (["a/out/p.csv", "b/out/p.csv"], ["a", "b"]),
        (["a/x.csv", "a/y.csv", "b/x.csv"], ["a/x", "a/y", "b/x"]),
        (["p.csv", "p.txt"], ["p.csv", "p.txt"]),
    ],
)
def test_model_names_use_distinguishing_path_parts(write, paths, expected_models):
    assert LoadResult([write(path, CSV) for path in paths]).models == expected_models


def test_explicit_names_override_paths_and_duplicate_paths_raise(write):
    write("a.csv", CSV)
    write("b.csv", CSV)
    assert LoadResult(["old=a.csv", "b.csv"]).models == ["old", "b"]
    assert "given twice" in get_load_error(["a.csv", "./a.csv"])


def test_colliding_column_names_get_file_name_prefix(write):
    paths = [
        write_csv(write, "y,a,b cat,cat,dog dog,dog,dog", name) for name in ("v1.csv", "v2.csv")
    ]
    assert LoadResult(paths).models == ["v1/a", "v1/b", "v2/a", "v2/b"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("label 1 1", {}),
        ("label,age 1,40 1,50", {}),
        ("label,pred 0,1 1,1", {}),
        ("label,y_score 0,0.9 1,0.8", {}),
        ("label,prediction 0,0.9 1,0.8", {"score": "prediction"}),
    ],
)
def test_truth_copy_is_not_treated_as_perfect_model(write, text, options):
    truth = write_csv(write, "label 0 1", "t.csv")
    result = LoadResult(write_csv(write, text), truth_file=truth, **options)
    assert result.cells == {("0", "1"): 1, ("1", "1"): 1}


def test_perfect_model_is_not_treated_as_truth_copy(write):
    truth = write_csv(write, "murmur,flutter 0,1 1,0 1,1", "t.csv")
    result = LoadResult(
        write_csv(write, "murmur,flutter 1,1 1,0 1,1"), truth_file=truth, truth="flutter"
    )
    assert result.cells == {("0", "0"): 1, ("1", "1"): 2}
    path = write_csv(write, "flutter,forest 1,1 0,1 1,1")
    assert "--pred 'flutter'" in get_load_error(path, truth_file=truth, truth="flutter")
