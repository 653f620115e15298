"""Extraction of the visible text of the output formats."""

import html
import io
import re

import pypdf


def extract_html_text(page):
    """Return the visible text of the HTML `page`, on one line."""
    page = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    page = re.sub(r"<(td|th|tr|p|li|figcaption)\b", r" \g<0>", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def get_terminal_text(report):
    """Return the terminal summary of `report`, on one line."""
    return " ".join(str(report).split())


def extract_pdf_pages(pdf):
    """Return the text of each page of the `pdf` bytes, on one line each."""
    texts = (page.extract_text() for page in pypdf.PdfReader(io.BytesIO(pdf)).pages)
    return [" ".join(text.replace("ﬁ", "fi").split()) for text in texts]
