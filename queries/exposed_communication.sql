-- Which jobs wait for communication that no computation hides?
--
-- For each job's newest capture, the communication of one rank in one step, and the part of it during which no
-- kernel computes. In a trace without kernels, ops on the host count as computation.
-- param job TEXT = NULL -- Only this job.
-- empty: No job's newest capture communicates in a complete step.
WITH dated AS (
    SELECT t.capture_id, row_number() OVER (PARTITION BY t.job ORDER BY t.started_at DESC, t.trace_id DESC) AS age
    FROM traces t CROSS JOIN params p
    WHERE t.status <> 'failed' AND (p.job IS NULL OR t.job = p.job)
),
newest AS (
    SELECT t.trace_id
    FROM traces t JOIN dated d ON t.capture_id = d.capture_id
    WHERE d.age = 1 AND t.status <> 'failed'
),
totals AS (
    SELECT s.job, min(s.run) AS run, count(*) AS step_count, sum(s.duration_ns) AS total_ns,
           sum(s.total_communication_ns) AS all_ns, sum(s.overlap_ns) AS hidden_ns
    FROM steps s JOIN newest n ON s.trace_id = n.trace_id
    WHERE s.complete
    GROUP BY s.job
)
SELECT job, run,
       CAST(all_ns - hidden_ns AS DOUBLE) / nullif(total_ns, 0) AS step_share,
       CAST(floor(CAST(all_ns - hidden_ns AS DOUBLE) / nullif(step_count, 0)) AS BIGINT) AS exposed_ns,
       CAST(floor(CAST(all_ns AS DOUBLE) / nullif(step_count, 0)) AS BIGINT) AS communication_ns,
       CAST(hidden_ns AS DOUBLE) / nullif(all_ns, 0) AS hidden_share,
       CAST(floor(CAST(total_ns AS DOUBLE) / nullif(step_count, 0)) AS BIGINT) AS step_ns
FROM totals
WHERE all_ns > 0
ORDER BY step_share DESC NULLS LAST, job;
