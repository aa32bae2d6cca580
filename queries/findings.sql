-- Where is the largest waste, and what should be tried?
--
-- The findings of each job's newest capture, by the share of the step at stake. Of the ranks that raise the same
-- rule, the one with the most at stake speaks for all.
-- param job TEXT = NULL -- Only this job.
-- param since TIMESTAMPTZ = NULL -- Only captures that began since: a date, a time, or an age such as 7d.
-- param top BIGINT = 20 -- How many rows.
-- empty: No job's newest capture has a finding.
WITH dated AS (
    SELECT t.capture_id, row_number() OVER (PARTITION BY t.job ORDER BY t.started_at DESC, t.trace_id DESC) AS age
    FROM traces t CROSS JOIN params p
    WHERE t.status <> 'failed' AND (p.job IS NULL OR t.job = p.job) AND (p.since IS NULL OR t.started_at >= p.since)
),
newest AS (
    SELECT t.trace_id, t.mean_step_ns
    FROM traces t JOIN dated d ON t.capture_id = d.capture_id
    WHERE d.age = 1 AND t.status <> 'failed'
),
raised AS (
    SELECT f.*, CAST(f.impact_ns AS DOUBLE) / nullif(n.mean_step_ns, 0) AS step_share,
           row_number() OVER (
               PARTITION BY f.job, f.rule ORDER BY -coalesce(f.impact_ns, -1), f.trace_id, f.message
           ) AS seat
    FROM findings f JOIN newest n ON f.trace_id = n.trace_id
),
ranked AS (
    SELECT *, row_number() OVER (ORDER BY -coalesce(step_share, -1.0), job, rule) AS place FROM raised WHERE seat = 1
)
SELECT r.place, r.job, r.rank, r.rule, r.severity, r.impact_ns, r.step_share, r.message
FROM ranked r CROSS JOIN params p
WHERE r.place <= p.top
ORDER BY place;
