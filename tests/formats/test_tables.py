import csv

import pytest

from fsljax.base.errors import InputError
from fsljax.formats.delimited import to_csv
from fsljax.semantics.keyed import read_keyed, read_names, rows_for

SAVED = {
    "clean": "class,red,size\nbarn_owl,0.5,-2\nédredon,1.25,1000\n",
    "BOM and CRLF": "\ufeffclass,red,size\r\nbarn_owl,0.5,-2\r\nédredon,1.25,1000\r\n",
    "semicolons and decimal commas": "class;red;size\nbarn_owl;0,5;-2\nédredon;1,250;1000\n",
    "quoted decimal commas": 'class,red,size\nbarn_owl,"0,5",-2\nédredon,"1,25",1000\n',
    "tabs": "class\tred\tsize\nbarn_owl\t0.5\t-2\nédredon\t1.25\t1e3",
    "letter case and spaces": "Class, Red, SIZE\n Barn Owl , 0.5, −2\nE\u0301DREDON, 1.25, 1000\n",
    "title and empty rows": "Birds, by class,\n,,\nclass,red,size\n\nbarn_owl,0.5,-2\n,,\nédredon,1.25,1000\n,,\n",
    "Excel's hint": "sep=;\nclass;red;size;;\nédredon;1.25;1000;;\nbarn_owl;0.5;-2;;\n",
    "pandas' index": ",class,red,size\n0,barn_owl,0.5,-2\n1,édredon,1.25,1000\n",
}


def read(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return rows_for(read_keyed(tmp_path / "table.csv"), ["barn_owl", "édredon"]).tolist()


@pytest.mark.parametrize("name", SAVED)
def test_tables_as_people_save_them(tmp_path, name):
    assert read(tmp_path, SAVED[name]) == [[0.5, -2], [1.25, 1000]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("class,a\nbarn_owl,1\n", "no row for the classes édredon"),
        ("class,a\nbarn_owl,1\nédredon,n/a\n", "line 3: 'n/a' in the column 'a' is not a number"),
        ("class,a\nbarn_owl,nan\nédredon,1\n", "line 2: 'nan'"),
        ("class,a,b\nbarn_owl,1,2\nédredon,1\n", "line 3: '' in the column 'b'"),
        ("class,a\nbarn_owl,1\nédredon,1,5\n", "line 3: there are more values"),
        ("class,a\nbarn_owl,1\nbarn_owl,2\n", "line 3: 'barn_owl' is already on line 2"),
        ('class,a\nbarn_owl,"1,234"\nédredon,7\n', "line 2: the comma in '1,234' may mark"),
        ("class;a\nbarn_owl;1.234\nédredon;7\n", "line 2: the point in '1.234' may mark"),
        ("class;a\nbarn_owl;1,5\nédredon;2.5\n", "line 2: '1,5' has a comma"),
        ("barn_owl,1\nédredon,2\n", "needs a header row with a column 'class'.*starts with barn_owl, 1"),
        ('class,a\n"barn_owl,1\nédredon,2\n', "line 2: a quote opens here and is never closed"),
        ('class,a\n"barn_owl,1\n' + "x,2\n" * 50_000, "line 2: a quote opens here and is never closed"),
        ('class,a\n"barn_owl,1\n"édredon,2\n', "line 2: a quote in the column 'class' is not closed"),
        (SAVED["clean"].encode("cp1252"), "save it as UTF-8"),
        (SAVED["clean"].encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_attributes_by_image_may_leave_out_folders_unless_that_is_ambiguous(tmp_path):
    (tmp_path / "a.csv").write_text("filename,class,x\ncat\\1.jpg,cat,1\n2.jpg,cat,2\n")
    keyed = read_keyed(tmp_path / "a.csv")
    assert rows_for(keyed, ["train/cat/2.jpg", "train/cat/1.jpg"]).tolist() == [[2], [1]]
    with pytest.raises(InputError, match="fits both"):
        rows_for(keyed, ["train/cat/2.jpg", "train/dog/2.jpg"])
    with pytest.raises(InputError, match=r"no row for the images train/dog/1\.jpg"):
        rows_for(keyed, ["train/dog/1.jpg"])


def test_names_and_descriptions(tmp_path):
    (tmp_path / "a.csv").write_text("CLASS;Name;Description\nc1;owl, hooter;hunts at night\nc2;;swims\n")
    assert read_names(tmp_path / "a.csv", ["c1", "c2", "c3"]) == (
        {"c1": "owl, hooter"},
        {"c1": "hunts at night", "c2": "swims"},
    )


def test_written_text_is_never_a_formula():
    content = to_csv(["a", "b"], [["=1+1", -2.5], ["@x", 'say "a,b"']])
    assert list(csv.reader(content.decode().splitlines()))[1:] == [
        ["'=1+1", "-2.5"],
        ["'@x", 'say "a,b"'],
    ]
