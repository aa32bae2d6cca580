-- How has each job's step time moved?
--
-- One row per capture, oldest first. The step time is the mean over the complete steps of all its ranks.
-- param job TEXT = NULL -- Only this job.
-- param since TIMESTAMPTZ = NULL -- Only traces that began since: a date, a time, or an age such as 7d.
-- empty: No converted trace matches.
WITH captures AS (
    SELECT t.job, t.capture_id, min(t.run) AS run, min(t.started_at) AS started_at, count(*) AS trace_count,
           sum(t.complete_steps) AS step_count, sum(t.step_sum_ns) AS step_sum_ns,
           sum(t.busy_ns) AS busy_ns, sum(t.window_ns) AS window_ns, max(t.peak_memory_bytes) AS peak_memory_bytes,
           max(CASE WHEN t.status = 'partial' THEN 1 ELSE 0 END) AS cut_short
    FROM traces t CROSS JOIN params p
    WHERE t.status <> 'failed' AND (p.job IS NULL OR t.job = p.job) AND (p.since IS NULL OR t.started_at >= p.since)
    GROUP BY t.job, t.capture_id
)
SELECT job, started_at, run, trace_count,
       CAST(floor(CAST(step_sum_ns AS DOUBLE) / nullif(step_count, 0)) AS BIGINT) AS step_ns,
       CAST(busy_ns AS DOUBLE) / nullif(window_ns, 0) AS utilization,
       peak_memory_bytes, cut_short = 1 AS is_partial, capture_id
FROM captures
ORDER BY job, started_at, capture_id;
