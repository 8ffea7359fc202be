import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confacq_stream import InputError
from confacq_stream.features.frames import dotted
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.shapes import at, features_of, id_of, payload_of

RECORD = {"a": {"b": [5, {"c": 6}], "x.y": {"z": 7}}, "a.k": 8}


@pytest.mark.parametrize(
    ("path", "value"),
    [("a.b.0", 5), ("a.b.1.c", 6), ("a.x.y.z", 7), ("a.k", 8), (".", RECORD)]
    + [(path, None) for path in ("a.b.2", "a.b.-1", "a.b.²", "a.b.0.d", "b", "", "..")],
)
def test_a_path_leads_through_objects_lists_and_dotted_keys(path, value):
    assert at(RECORD, path) == value


def test_nested_cells_get_dotted_names():
    fields = {"a": 1, "geo": {"lat": 2, "lon": 3}, "v": [4, None], "tags": ["x"], "note": {"k": 5}}
    flat = {"a": 1, "geo.lat": 2, "geo.lon": 3, "v.0": 4, "v.1": None}
    assert dotted(fields, whole={"note"}) == flat | {"tags": ["x"], "note": {"k": 5}}
    assert dotted({"g.x": 1, "g": {"x": 2}}) == dotted({"g": {"x": 2}, "g.x": 1}) == {"g.x": 1}


def test_a_word_in_a_vector_reaches_its_column():
    space = FeatureSpace.fit([{"v": [1.5, 2.5]}, {"v": [0.5, 4.5]}])
    assert space.row_values({"v": (1, "3"), "note": ["x"]}).tolist() == [1, 3]
    with pytest.raises(InputError, match=r"'v\.1': 'x' is not a number"):
        space.row_values({"v": [1, "x"]})


def test_a_long_name_over_many_cells_does_not_swell():
    assert len(dotted({"n" * 100_000: [0] * 100_000})) == 1


def test_an_envelope_is_opened_and_what_it_wraps_has_any_form():
    change = {"schema": {}, "payload": {"after": {"id": 7, "x": 1, "label": "a"}, "op": "c"}}
    assert features_of(change, {"id", "label"}, "payload.after") == {"x": 1}
    assert id_of(change, "id", features_at="payload.after") == 7
    assert payload_of(change, "payload.after") is None  # it would show the label
    event = {"id": "e1", "data": {"id": 7, "features": [1], "payload": "p"}}
    assert features_of(event, (), "data") == features_of(event, (), "data.features") == [1]
    assert (id_of(event, "id", None, "data"), id_of(event, "id", "data.id")) == ("e1", 7)
    assert payload_of(event, "data") == "p"
    assert features_of({"features": [1], "age": 2}, (), ".") == {"features": [1], "age": 2}
    with pytest.raises(InputError, match=r"at payload\.before but found nothing.*'schema'"):
        features_of(change, (), "payload.before")


NAMES = st.text("ab0", min_size=1, max_size=2)
CELLS = st.recursive(
    st.integers(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner)
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(NAMES, CELLS, max_size=3), st.text("ab0.", max_size=6))
def test_each_dotted_name_is_the_path_to_its_cell(record, path):
    assert all(at(record, name) == cell for name, cell in dotted(record).items())
    if isinstance(found := at(record, path), int) and not path.endswith("."):
        whole = dotted(record)
        assert whole.get(path, found) == found
