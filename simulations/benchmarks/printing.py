"""Results as Markdown tables, ready for the docs."""


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def by_method(results):
    """The summary of a simulation that has one setting."""
    from fedcredal.experiments.summaries import by_cell

    return {cell["method"]: cell for cell in by_cell(results).to_dicts()}


def span(values, digits=2):
    return f"{min(values):.{digits}f}–{max(values):.{digits}f}" if len(values) else "–"
