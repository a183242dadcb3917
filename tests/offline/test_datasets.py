import csv
import json
import re
from pathlib import Path

import pytest

from rules_engine.errors import Invalid
from rules_engine.offline.datasets import json_rows
from rules_engine.offline.datasets.dataset import Dataset

ROWS = [{"ask": "Price?", "reply": "12,50 €; paid"}, {"ask": "Open?", "reply": 'Yes.\nSee "hours"'}]
CLEAN = 'ask,reply\nPrice?,"12,50 €; paid"\nOpen?,"Yes.\nSee ""hours"""\n'
SEMICOLONS = 'ask;reply\nPrice?;"12,50 €; paid"\nOpen?;"Yes.\nSee ""hours"""\n'
TABS = 'ask\treply\nPrice?\t12,50 €; paid\nOpen?\t"Yes.\nSee ""hours"""\n'
SAVED = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "stated.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": TABS,
    "tabs.csv": TABS,
    "spaces.csv": 'ask , reply\nPrice?, "12,50 €; paid"\n Open? , "Yes.\nSee ""hours"""',
    "empty-rows.csv": "\n,\n" + CLEAN.replace("Open", ",\n\nOpen") + ",\n",
    "title.csv": "Replies of May\n" + SEMICOLONS,
    "padded-title.csv": "Replies of May,\nExported by the shop,\n,\n" + CLEAN,
    "empty-columns.csv": ',ask,,reply,\n,Price?,,"12,50 €; paid",\n,Open?,,"Yes.\nSee ""hours""",\n',
    "index.csv": ',ask,reply\n0,Price?,"12,50 €; paid"\n1,Open?,"Yes.\nSee ""hours"""\n',
    "two-pages.csv": CLEAN.replace("Open", "ask,reply\nOpen"),
    "list.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "list.jsonl": json.dumps(ROWS),
}


def read(tmp_path, name, content, *variables, **options):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(Dataset(path, variables, **options).rows())


@pytest.mark.parametrize("variables", [(), ("reply",)])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, variables):
    assert [row.values for row in read(tmp_path, name, SAVED[name], *variables)] == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_then_read(tmp_path, encoding):
    with pytest.raises(Invalid, match=r"is not UTF-8 text.*--encoding"):
        read(tmp_path, "rows.txt", TABS.encode(encoding))

    rows = read(tmp_path, "rows.txt", TABS.encode(encoding), encoding=encoding)

    assert [row.values for row in rows] == ROWS


def test_a_placeholder_finds_its_column_in_any_spelling(tmp_path):
    [full, blank] = read(tmp_path, "rows.csv", "Id,Model Output\n1,Hello\n2, \n", "model_output")

    assert (full.place, full.value("model_output"), blank.value("model_output")) == ("line 2", "Hello", None)


def test_one_column_is_not_cut_at_a_stray_separator(tmp_path):
    rows = read(tmp_path, "rows.csv", 'reply\nYes; at nine\n"No, never"\nMaybe\n')

    assert [row.values["reply"] for row in rows] == ["Yes; at nine", "No, never", "Maybe"]


def test_a_title_as_wide_as_the_table_needs_a_placeholder_or_the_line_of_the_header(tmp_path):
    content = "Replies of May,\nExported by,the shop\n,\n" + CLEAN
    with pytest.raises(Invalid, match=r"line 2: this may be the header.*--header-line"):
        read(tmp_path, "rows.csv", content)

    assert [row.values for row in read(tmp_path, "rows.csv", content, header_line=4)] == ROWS
    assert [row.values for row in read(tmp_path, "rows.csv", content, "reply")] == ROWS


def test_json_keeps_its_structure_across_every_chunk_boundary(tmp_path, monkeypatch):
    rows = [{"a": ["é😀]}," * n, True, None, -1.5e-7, {"b": n}]} for n in range(30)]
    for chunk in range(1, 40, 3):
        monkeypatch.setattr(json_rows, "_CHUNK", chunk)

        assert [row.values for row in read(tmp_path, "rows.json", json.dumps(rows))] == rows


def test_a_missing_number_in_json_is_blank(tmp_path):
    [row] = read(tmp_path, "rows.jsonl", '{"a": NaN, "b": 0, "c": false}')

    assert [row.value(name) for name in "abc"] == [None, 0, False]


BAD = {
    "empty.csv": ("\n\n", "has no rows"),
    "header.csv": ("ask,reply\n", "has no rows"),
    "unquoted.csv": ("ask,reply\nA,B\nA,B,C\nA,B\n", "line 3: column 3 has a value, but no name"),
    "unnamed.csv": ("ask,,reply\nA,B,C\nD,E,F\n", "line 2: column 2 has a value, but no name"),
    "quote.csv": ('ask,reply\nA,"B\nC,D\n', "line 2: a cell that opens with a quote"),
    "twice.csv": ("Reply,reply\nA,B\n", "two columns are named 'reply'"),
    "other.csv": (
        "ask,replies\nA,B\n",
        "no column is named reply, which a criterion needs. Did you mean replies?",
    ),
    "footer.csv": ("ask,reply\nA,B\nPage 1 of 1\n", "line 3: 'Page 1 of 1' has no ','"),
    "trailing.json": ('[{"reply": "A"},]', "a comma after the last row"),
    "book.xlsx": ("PK", "Save it as .csv"),
    "wrapped.json": (json.dumps({"rows": ROWS}), "holds one object, not a list of rows"),
    "texts.json": ('["Hello"]', "a row is not a JSON object"),
    "cut.json": ('[{"reply": "A"}', "ends too early"),
    "comma.json": ('[{"reply": "A"} {"reply": "B"}]', "a comma is missing"),
    "broken.jsonl": ('{"reply": "A"}\n\n{"reply": B}\n', "line 3: this is not JSON"),
    "deep.jsonl": ('{"a":' * 50_000, "nested too deeply"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, name):
    content, message = BAD[name]

    with pytest.raises(Invalid, match=re.escape(message)):
        read(tmp_path, name, content, "reply")


@pytest.mark.parametrize("variables", [(), ("retrieval_context",)])
def test_markdown_tables_in_cells_are_text(variables):
    dataset = Dataset(Path(__file__).with_name("csv_markdown_tables.csv"), variables)

    assert dataset.size == 8
    assert all(row.value("retrieval_context").endswith("| Isle | 9 |") for row in dataset.rows())


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("inner", ",;\t|")
@pytest.mark.parametrize(("rows", "lines"), [(1, 3), (2, 200), (80, 4)])
@pytest.mark.parametrize("title", ["", "Replies of May\n\n"])
def test_a_table_inside_a_cell_never_decides_the_separator(tmp_path, separator, inner, rows, lines, title):
    cell = "\n".join([inner.join("abcde")] * lines)
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        file.write(title)
        csv.writer(file, delimiter=separator).writerows([["ask", "context"], *[["Why?", cell]] * rows])

    assert [row.values for row in Dataset(path).rows()] == [{"ask": "Why?", "context": cell}] * rows


@pytest.mark.parametrize(
    ("variable", "name", "text"),
    [
        ("outputs.answer", "a.jsonl", '{"outputs": {"answer": "Hi"}}'),
        ("outputs.answer", "a.jsonl", '{"outputs.answer": "Hi", "outputs": {"answer": "No"}}'),
        ("outputs.final_answer", "a.json", '[{"Outputs": {"Final Answer": "Hi"}}]'),
        ("run.choices.1.text", "a.jsonl", '{"run": {"choices": [{"text": "No"}, {"text": "Hi"}]}}'),
        ("tags.llm.reply", "a.jsonl", '{"tags": {"llm.reply": "Hi"}}'),
        ("outputs.answer", "a.csv", 'Export\nid,outputs\n1,"{""answer"": ""Hi""}"'),
    ],
)
def test_a_placeholder_with_dots_finds_a_nested_value(tmp_path, variable, name, text):
    (path := tmp_path / name).write_text(text)

    assert [row.value(variable) for row in Dataset(path, [variable]).rows()] == ["Hi"]


def test_a_misspelt_path_is_refused_with_the_right_one(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"outputs": {"answer": "Hi"}}')

    with pytest.raises(Invalid, match=r"named outputs\.anwser.*outputs\.answer"):
        Dataset(path, ["outputs.anwser"])
