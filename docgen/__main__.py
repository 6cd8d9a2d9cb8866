from docgen.pages import GENERATORS, up_to_date

for page in GENERATORS:
    page.write_text(up_to_date(page))
