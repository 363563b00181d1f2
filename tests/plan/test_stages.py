"""The stages and operators that steps become."""

import operator
from dataclasses import replace

import pytest

from daskmr import Fold, PlanError, agg
from daskmr.plan import Aggregate, Barrier, Combine, Join, Map, Reduce, Sort, Step, Top
from daskmr.plan import operators as ops
from daskmr.plan.stages import Choices, stages_for


def callback(key, value):
    yield key, value


MAP = Map(callback, name="callback")
SEEN = Reduce(callback, order="seen")
FROM_TEN = Fold(lambda: 10, operator.add, operator.add)


def planned(*steps, is_serial=False, ordered_joins=None, **choices):
    numbered = [replace(step, number=number) for number, step in enumerate(steps, 1)]
    return stages_for(numbered, Choices(is_serial, ordered_joins or {}, **choices))


def shape(stages):
    """Spell a plan as its operators, each with the numbers of the stages that it reads."""

    def spelled(node):
        return type(node).__name__ + "".join(f"<{number}" for number in node.reads)

    assert [stage.number for stage in stages] == list(range(1, len(stages) + 1))
    return " | ".join(" ".join(map(spelled, stage.operators)) for stage in stages)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], "Read Write"),
        ([MAP, MAP], "Read CallMapper CallMapper Write"),
        ([MAP, Barrier(), MAP], "Read CallMapper Write | ReadStage<1 CallMapper Write"),
        (
            [MAP, Aggregate(agg.sum), MAP],
            "Read CallMapper PartialFold WriteShuffle | GroupByHash<1 MergeFolds CallMapper Write",
        ),
        ([Aggregate(FROM_TEN)], "Read WriteShuffle | GroupByHash<1 WholeFold Write"),
        (
            [Combine(callback), Reduce(callback)],
            "Read CallCombiner WriteShuffle | GroupByHash<1 CallReducer Write",
        ),
        ([Reduce(callback, order="key")], "Read WriteShuffle | GroupByRange<1 CallReducer Write"),
        ([Sort(), Top(3)], "Read WriteShuffle | MergeSorted<1 WriteShuffle | MergeTop<2 Write"),
        (
            [SEEN],
            "Read NumberKeys WriteShuffle | GroupAndRank<1 CallReducer WriteShuffle"
            " | RestoreOrder<2 Write",
        ),
    ],
)
def test_the_shape_of_a_plan(steps, expected):
    assert shape(planned(*steps)) == expected


def test_with_one_partition_the_order_of_keys_is_restored_before_the_reducer():
    assert shape(planned(SEEN, is_serial=True)) == (
        "Read NumberKeys WriteShuffle | GroupByHash<1 SplitNumbered WriteShuffle"
        " | RestoreGroups<2 CallReducer Write"
    )


def test_a_small_other_source_is_broadcast():
    table, main = stages = planned(MAP, Join("other"), ordered_joins={2: True})
    assert shape(stages) == "Read Write | Read CallMapper BroadcastJoin<1 Write"
    assert (table.reader.source, main.reader.source) == (2, ops.MAIN_SOURCE)
    assert main.broadcasts == [1]


@pytest.mark.parametrize(("how", "ordered_joins"), [("inner", {}), ("outer", {1: True})])
def test_both_sides_of_any_other_join_are_shuffled_alike(how, ordered_joins):
    left, right, joined = stages = planned(Join("other", how), ordered_joins=ordered_joins)
    filters = "<1" * (how != "outer")  # Only an outer join keeps right pairs that have no match.
    assert shape(stages) == f"Read WriteShuffle | Read WriteShuffle{filters} | JoinByHash<1<2 Write"
    assert (left.writer.left, right.writer.left) == (None, left.number)
    assert joined.broadcasts == []


def test_a_small_join_that_does_not_fit_restores_the_order_of_its_input():
    assert shape(planned(Join("other"), ordered_joins={1: False})) == (
        "Read NumberPairs WriteShuffle | Read WriteShuffle<1"
        " | JoinByHash<1<2 KeyByPosition WriteShuffle | RestoreOrder<3 Write"
    )


def test_a_stage_carries_neither_a_reducer_that_it_does_not_call_nor_a_joined_source():
    sender, receiver = planned(Reduce(callback))
    assert callback not in [step.fn for step in sender.steps()]
    assert callback in [step.fn for step in receiver.steps()]
    assert {step.other for stage in planned(Join("other")) for step in stage.steps()} == {None}


def test_only_a_mapper_that_follows_another_copies_its_values():
    [stage] = planned(MAP, MAP)
    assert [mapper.copies for mapper in stage.operators[1:-1]] == [False, True]


def test_a_stage_on_columns_has_the_same_steps_and_labels_as_on_rows():
    rows, _ = planned(MAP, Aggregate(agg.sum, name="sum"))
    _, mapper, *rest = rows.operators
    columns = replace(rows, operators=(ops.ReadColumns(mappers=(mapper,)), *rest))
    assert columns.on_rows() == rows
    assert columns.labels() == ["map callback", "fold sum"]
    assert columns.combines


def test_an_unknown_step_is_refused():
    class Unknown(Step):
        role = "unknown"

    with pytest.raises(PlanError, match="is not a step that daskmr can run"):
        planned(Unknown())
