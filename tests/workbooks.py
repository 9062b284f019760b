"""Excel workbooks for tests."""

import zipfile


def write_workbook(path, sheets, merged=""):
    """Just enough of the format. `sheets` has rows of cells by name."""

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>' if value else ""
        return f'<c r="{place}"><v>{value}</v></c>'

    numbered = list(enumerate(sheets, 1))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        listed = "".join(f'<sheet name="{s}" sheetId="{n}" r:id="r{n}"/>' for n, s in numbered)
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>'
        )
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        links = "".join(
            f'<Relationship Id="r{n}" Type="{kind}/worksheet" Target="worksheets/sheet{n}.xml"/>'
            for n, _ in numbered
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        link = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        for number, name in numbered:
            rows = (
                sheets[name] if isinstance(sheets[name], dict) else dict(enumerate(sheets[name], 1))
            )
            data = "".join(
                f'<row r="{line}">{"".join(cell(f"{chr(65 + n)}{line}", v) for n, v in enumerate(row))}</row>'  # noqa: E501
                for line, row in rows.items()
            )
            xml = f"<worksheet><sheetData>{data}</sheetData>{merged}</worksheet>"
            book.writestr(f"xl/worksheets/sheet{number}.xml", xml)
    return path
