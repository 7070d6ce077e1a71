from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bp_zoo.utils.text import markdown_table, printable


@given(st.text("a_*`|\\[]()<>&!#~\n:/", min_size=1).map(lambda text: f"x {text} y"))
def test_any_text_stays_text_in_a_markdown_cell(text):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown_table(["h"], [[text]]))
    cell = [token for token in tokens if token.type == "inline"][1]
    assert [(child.type, child.content) for child in cell.children] == [("text", printable(text))]
