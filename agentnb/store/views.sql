-- The public views. They live in memory, over the attached file, so changing them needs no migration.

-- DuckDB refuses JSON with half a surrogate pair in it, which Python allows.
CREATE OR REPLACE MACRO payload_field(payload, name) AS
    (CASE WHEN json_valid(payload) THEN payload
     ELSE regexp_replace(payload, '\\ud[89a-f][0-9a-f]{2}', '\\ufffd', 'g') END) ->> name;

CREATE TABLE IF NOT EXISTS live_sessions (session_id VARCHAR);

-- A stored payload with its large parts put back.
CREATE OR REPLACE MACRO restored(stored) AS (
    SELECT string_agg(coalesce(contents.text, part), '' ORDER BY nth)
    FROM unnest(string_split(stored, chr(1))) WITH ORDINALITY AS parts(part, nth)
    LEFT JOIN log.contents ON hash = part
);

-- DuckDB leaves out the join when an aggregate reads no payload. For that it must see, from the GROUP BY, that the
-- keys are unique, and no other join may come after. `tool_calls` is arranged in the same way.
CREATE OR REPLACE VIEW whole_events AS
SELECT stored.* REPLACE (coalesce(whole, payload) AS payload)
FROM log.events AS stored LEFT JOIN (
    SELECT session_id, position, any_value(restored(payload)) AS whole
    FROM log.events WHERE has_contents GROUP BY session_id, position
) USING (session_id, position);

CREATE OR REPLACE VIEW events AS
SELECT session_id, position, kind, run_id, to_timestamp(created_at) AS created_at, payload FROM whole_events;

CREATE OR REPLACE VIEW sessions AS
SELECT session_id, name, parent_session_id, forked_at, to_timestamp(created_at) AS created_at,
    coalesce(length, forked_at, 0) AS length
FROM log.sessions
LEFT JOIN (SELECT name, arg_max_null(session_id, serial) AS session_id FROM log.names GROUP BY name) USING (session_id)
LEFT JOIN (SELECT session_id, max(position) + 1 AS length FROM log.events GROUP BY session_id) USING (session_id)
ORDER BY serial;

CREATE OR REPLACE MACRO history(wanted) AS TABLE
SELECT events.session_id, position, kind, run_id, to_timestamp(created_at) AS created_at,
    coalesce(restored(CASE WHEN has_contents THEN payload END), payload) AS payload
FROM log.events JOIN (
    SELECT unnest(list_append(
        from_json(inherited, '[{"session_id": "VARCHAR", "length": "INTEGER"}]'),
        {'session_id': session_id, 'length': 2147483647}
    ), recursive := true)
    FROM log.sessions
    WHERE session_id = coalesce((SELECT arg_max_null(session_id, serial) FROM log.names WHERE name = wanted), wanted)
) AS span ON events.session_id = span.session_id AND position < span.length
ORDER BY position;

CREATE OR REPLACE VIEW steps AS
SELECT opening.session_id, opening.position, opening.run_id, opening.step, opening.model,
    CASE WHEN closing.kind IS NOT NULL THEN replace(closing.kind, 'step_', '')
         WHEN opening.session_id IN (FROM live_sessions) THEN 'running' ELSE 'paused' END AS status,
    closing.input_tokens, closing.output_tokens, closing.cache_read_tokens, closing.cache_write_tokens,
    closing.first_token_ms, closing.ms, closing.cost, to_timestamp(opening.created_at) AS started_at, closing.failure
FROM (FROM log.events WHERE kind = 'step_started') AS opening
LEFT JOIN (FROM log.events WHERE kind IN ('step_completed', 'step_failed')) AS closing
    ON closing.session_id = opening.session_id AND closing.started = opening.position;

CREATE OR REPLACE VIEW undecided_calls AS
SELECT tool_call_id FROM (FROM log.events WHERE kind = 'approval_requested')
ANTI JOIN (FROM log.events WHERE kind = 'approval_decided') USING (session_id, tool_call_id);

-- The runs that were paused when a new prompt withdrew an ancestor's approvals. Format 1 did not close their calls.
CREATE OR REPLACE VIEW withdrawn_runs AS
WITH RECURSIVE below(run_id, withdrawn_at) AS (
    SELECT run_id, created_at FROM log.events WHERE withdrawn
    UNION
    SELECT child.run_id, withdrawn_at FROM log.events AS child JOIN below ON child.parent_run_id = below.run_id
)
SELECT run_id FROM below JOIN log.events USING (run_id)
WHERE kind IN ('run_paused', 'run_completed', 'run_failed', 'step_started', 'tool_started', 'tool_resumed', 'approval_decided')
GROUP BY run_id HAVING arg_max(kind, position) = 'run_paused' AND max(created_at) <= max(withdrawn_at);

CREATE OR REPLACE VIEW stored_calls AS
SELECT session_id, coalesce(opening.position, closing.position) AS position, tool_call_id,
    coalesce(opening.run_id, closing.run_id) AS run_id, coalesce(opening.step, closing.step) AS step,
    coalesce(opening.name, closing.name) AS name,
    coalesce(opening.payload, closing.payload) AS first_payload,
    closing.payload AS last_payload, closing.position AS last_position,
    CASE WHEN closing.kind = 'tool_completed' THEN 'completed' WHEN closing.kind = 'tool_failed' THEN closing.outcome
         WHEN tool_call_id IN (FROM undecided_calls)
            THEN if(opening.run_id IN (FROM withdrawn_runs), 'skipped', 'waiting')
         WHEN session_id IN (FROM live_sessions) THEN 'running' ELSE 'paused' END AS status,
    closing.ms, to_timestamp(coalesce(opening.created_at, closing.created_at)) AS started_at
FROM (
    FROM log.events WHERE kind = 'tool_started'
    UNION ALL
    FROM (FROM log.events WHERE kind = 'approval_requested')
    ANTI JOIN (FROM log.events WHERE kind = 'tool_started') USING (tool_call_id)
) AS opening
FULL JOIN (FROM log.events WHERE kind IN ('tool_completed', 'tool_failed')) AS closing USING (session_id, tool_call_id);

CREATE OR REPLACE VIEW tool_calls AS
SELECT session_id, position, tool_call_id, run_id, step, name,
    payload_field(coalesce(whole_at[position], first_payload), 'input') AS input,
    payload_field(coalesce(whole_at[last_position], last_payload), 'output') AS output,
    payload_field(coalesce(whole_at[last_position], last_payload), 'error') AS error,
    status, ms, started_at
FROM stored_calls LEFT JOIN (
    SELECT session_id, tool_call_id, map(list(position), list(restored(payload))) AS whole_at
    FROM log.events WHERE has_contents AND tool_call_id IS NOT NULL GROUP BY session_id, tool_call_id
) USING (session_id, tool_call_id);

CREATE OR REPLACE VIEW scores AS
SELECT run_id, name, value, model AS judged_by, payload_field(payload, 'reason') AS reason
FROM (
    SELECT *, payload_field(payload, 'value')::DOUBLE AS value FROM whole_events WHERE kind = 'run_scored'
    QUALIFY position = max(position) OVER (PARTITION BY run_id, name)
)
WHERE value IS NOT NULL ORDER BY created_at, position;

-- This is `state/run_state.py` over again, and a property test keeps the two in step.
CREATE OR REPLACE VIEW runs AS
SELECT run_id, opening.session_id, opening.position, opening.parent_run_id,
    payload_field(opening.payload, 'parent_tool_call_id') AS parent_tool_call_id,
    payload_field(opening.payload, 'continues_run_id') AS continues_run_id,
    CASE WHEN stop.kind IS NOT NULL THEN replace(stop.kind, 'run_', '')
         WHEN opening.session_id IN (FROM live_sessions) THEN 'running' ELSE 'paused' END AS status,
    payload_field(opening.payload, 'prompt') AS prompt,
    CASE WHEN stop.kind = 'run_completed' THEN payload_field(stop.payload, 'text') END AS text,
    totals.steps, totals.ms, totals.cost, to_timestamp(opening.created_at) AS started_at,
    CASE WHEN stop.kind = 'run_paused' AND withdrawn_at > latest THEN 'superseded'
         WHEN run_id IN (FROM withdrawn_runs) AND payload_field(stop.payload, 'reason') = 'approval' THEN 'superseded'
         WHEN stop.kind = 'run_paused' THEN payload_field(stop.payload, 'reason')
         WHEN stop.kind IS NULL AND opening.session_id NOT IN (FROM live_sessions) THEN 'died' END AS reason,
    CASE WHEN stop.kind = 'run_failed' THEN payload_field(stop.payload, 'error') END AS error, stop.failure
FROM (FROM whole_events WHERE kind = 'run_started') AS opening
JOIN (
    SELECT run_id,
        max(position) FILTER (kind IN (
            'run_paused', 'run_completed', 'run_failed', 'step_started', 'tool_started', 'tool_resumed', 'approval_decided'
        )) AS latest,
        max(position) FILTER (withdrawn) AS withdrawn_at,
        count(*) FILTER (kind = 'step_completed') AS steps,
        arg_max_null(ms, position) FILTER (kind IN ('run_paused', 'run_completed', 'run_failed')) AS ms,
        CASE WHEN count(*) FILTER (kind = 'step_completed' OR input_tokens IS NOT NULL) = count(cost)
            THEN coalesce(sum(cost), 0) END AS cost
    FROM log.events GROUP BY run_id
) AS totals USING (run_id)
LEFT JOIN (
    SELECT run_id AS stopped_run_id, position AS stopped_at, kind, payload, failure
    FROM whole_events WHERE kind IN ('run_paused', 'run_completed', 'run_failed')
) AS stop ON stopped_run_id = run_id AND stopped_at = latest
ORDER BY opening.created_at, opening.position;
