-- Where does each job's step go?
--
-- The mean complete step of each job's newest capture, and the share of each part. The shares add up to 1.
-- param job TEXT = NULL -- Only this job.
-- empty: No job's newest capture has a complete step.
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
           sum(s.kernel_ns) AS kernel_ns, sum(s.memcpy_ns + s.memset_ns) AS copy_ns,
           sum(s.communication_ns) AS communication_ns, sum(s.runtime_ns) AS runtime_ns,
           sum(s.dataloader_ns) AS dataloader_ns, sum(s.cpu_op_ns) AS cpu_op_ns, sum(s.other_ns) AS other_ns
    FROM steps s JOIN newest n ON s.trace_id = n.trace_id
    WHERE s.complete
    GROUP BY s.job
)
SELECT job, run,
       CAST(floor(CAST(total_ns AS DOUBLE) / nullif(step_count, 0)) AS BIGINT) AS step_ns,
       CAST(kernel_ns AS DOUBLE) / nullif(total_ns, 0) AS kernel_share,
       CAST(copy_ns AS DOUBLE) / nullif(total_ns, 0) AS copy_share,
       CAST(communication_ns AS DOUBLE) / nullif(total_ns, 0) AS communication_share,
       CAST(runtime_ns AS DOUBLE) / nullif(total_ns, 0) AS runtime_share,
       CAST(dataloader_ns AS DOUBLE) / nullif(total_ns, 0) AS dataloader_share,
       CAST(cpu_op_ns AS DOUBLE) / nullif(total_ns, 0) AS cpu_op_share,
       CAST(other_ns AS DOUBLE) / nullif(total_ns, 0) AS other_share
FROM totals
ORDER BY job;
