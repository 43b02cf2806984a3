"""Asks Holistic Trace Analysis about a directory with one file a rank.

HTA is imported only when it is used, so that the other tiers run without it.
"""

import warnings


def load(directory):
    """Each rank's events, as data frames with their names spelled out."""
    from hta.common.trace import Trace

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trace = Trace(trace_dir=str(directory))
        trace.load_traces(include_last_profiler_step=True, use_multiprocessing=False)
    names = trace.symbol_table.get_sym_table()
    return {
        rank: events.assign(name=[names[index] for index in events["name"]])
        for rank, events in trace.traces.items()
    }


def _attempt(compute):
    """HTA fails on some of torch.profiler's own files, and must then fail alike on our copies."""
    try:
        frame = compute()
    except (AssertionError, KeyError, ValueError) as error:
        return type(error).__name__
    return sorted(frame.astype(str).itertuples(index=False, name=None))


def breakdowns(directory):
    from hta.trace_analysis import TraceAnalysis

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        analysis = TraceAnalysis(trace_dir=str(directory))
        ranks = sorted(analysis.t.traces)
        return {
            "ranks": ranks,
            "temporal": _attempt(lambda: analysis.get_temporal_breakdown(visualize=False)),
            "overlap": _attempt(lambda: analysis.get_comm_comp_overlap(visualize=False)),
            "idle": _attempt(lambda: analysis.get_idle_time_breakdown(ranks, visualize=False)[0]),
            "kernels": _attempt(lambda: analysis.get_gpu_kernel_breakdown(visualize=False)[0]),
        }
