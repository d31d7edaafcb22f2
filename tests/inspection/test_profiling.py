from tuner.inspection.profiling import ALL, CALL, summary


def test_a_gpus_trace_is_summed_for_one_call():
    """The events have the categories and names that torch's profiler gives them."""

    def event(category, name, start, length):
        return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length}

    events = [event("user_annotation", ALL + "v", 0, 1000), event("cuda_runtime", "cudaDeviceSynchronize", 300, 600)]
    for start in (10, 110):
        events += [
            event("user_annotation", CALL + "v", start, 50),
            event("gpu_user_annotation", CALL + "v", start + 200, 80),
            event("cuda_runtime", "cudaStreamSynchronize", start + 5, 5),
            event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", start + 6, 20),
            *(event("kernel", "panel", start + late, 30) for late in (200, 240)),
        ]
    found = summary([*events, event("kernel", "another's", 2000, 500)], "v", on_gpu=True)
    assert (found.host_us, found.device_us, found.copies_to_host, found.synchronisations) == (50, 80, 1, 1)
    assert [(each.calls, each.share) for each in found.kernels] == [(2, 0.75), (1, 0.25)]
