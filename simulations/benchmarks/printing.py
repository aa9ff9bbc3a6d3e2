"""Results as Markdown tables, ready for the docs."""


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def span(values, digits=2):
    return f"{min(values):.{digits}f}–{max(values):.{digits}f}" if len(values) else "–"
