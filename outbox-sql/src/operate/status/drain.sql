-- `outbox relay --drain`: has everything been delivered that can be?

-- name: work_left
-- The pending table is read from its far end, away from the rows that were just deleted.
-- {awaited_destinations} is the query for the unusable destinations that heads wait for. With 100
-- of them there may never be a moment when no head is due: some are always being probed, and those
-- that a lane cannot keep track of retry on timers. So due heads then do not count as work.
SELECT paused,
    coalesce(
        (SELECT 1 FROM {outbox} o WHERE coalesce({micros(o.deliver_at)}, 0) <= {now} ORDER BY o.id DESC LIMIT 1),
        CASE WHEN (SELECT 1 FROM {outbox_held} o WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT 1) = 1
            AND (SELECT count(*) FROM ({awaited_destinations}) d) < 100 THEN 1 END,
        (SELECT 1 FROM {outbox_scheduled} o WHERE o.due_at <= {now} ORDER BY o.due_at LIMIT 1),
        0
    ) AS any_due,
    coalesce((SELECT 1 FROM {outbox_held} o ORDER BY o.id DESC LIMIT 1), 0) AS any_held
FROM {outbox_settings};

-- name: read_clock
SELECT {now};

-- name: count_pending
SELECT count(*) FROM {outbox};

-- name: count_held
SELECT count(*) FROM {outbox_held};

-- name: count_dead
SELECT count(*) FROM {outbox_held} WHERE state = 'dead';

-- name: last_failure_of_each_destination
-- By relay too, because each finds out for itself that a destination works again. It does so with one
-- event for all of its lanes.
SELECT f.destination, max(f.failed_at) AS failed_at
FROM (SELECT o.awaits AS destination, {aggregate_hash} % (SELECT count(*) FROM {outbox_lanes}) AS lane,
          max(o.changed_at) AS failed_at
      FROM {outbox_held} o WHERE o.awaits IS NOT NULL GROUP BY 1, 2) f
JOIN {outbox_lanes} l ON l.lane = f.lane
GROUP BY f.destination, l.owner;

-- name: oldest_failure_of_due_heads
-- A head that has met nothing but rejections will get through or die, so the drain must wait for
-- it. It counts as having failed at time 0, which is never recent enough to give up on.
SELECT min(CASE WHEN attempts > rejections THEN coalesce(changed_at, 0) ELSE 0 END)
FROM {outbox_held} WHERE due_at IS NOT NULL;
