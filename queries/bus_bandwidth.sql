-- How fast is the network?
--
-- The collectives of each job's newest capture by kind, group size and message size, with the most transfer time
-- first. Speeds are medians, and leave out the wait for late ranks. `calls` counts each rank's.
-- param job TEXT = NULL -- Only this job.
-- param per_job BIGINT = 5 -- How many rows for each job.
-- empty without collectives: No trace has collectives.
-- empty: No collective of a newest capture has both a size (`record_shapes=True`) and a match across ranks.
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
    SELECT c.job, coalesce(c.kind, c.name) AS collective, c.group_size, c.bytes, count(*) AS calls,
           sum(c.transfer_ns) AS transfer_ns, sum(c.wait_ns) AS wait_ns,
           median(c.algorithm_bytes_per_s) AS algorithm_bytes_per_s, median(c.bus_bytes_per_s) AS bus_bytes_per_s
    FROM collectives c JOIN newest n ON c.trace_id = n.trace_id
    WHERE c.algorithm_bytes_per_s IS NOT NULL
    GROUP BY c.job, coalesce(c.kind, c.name), c.group_size, c.bytes
),
ranked AS (
    SELECT *,
           row_number() OVER (
               PARTITION BY job ORDER BY -transfer_ns, collective, coalesce(group_size, 0), bytes
           ) AS place
    FROM totals
)
SELECT r.job, r.place, r.collective, r.group_size, r.bytes, r.calls, r.bus_bytes_per_s, r.algorithm_bytes_per_s,
       CAST(floor(CAST(r.transfer_ns AS DOUBLE) / nullif(r.calls, 0)) AS BIGINT) AS mean_transfer_ns,
       CAST(floor(CAST(r.wait_ns AS DOUBLE) / nullif(r.calls, 0)) AS BIGINT) AS mean_wait_ns
FROM ranked r CROSS JOIN params p
WHERE r.place <= p.per_job
ORDER BY job, place;
