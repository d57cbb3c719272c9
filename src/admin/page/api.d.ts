// The parts of the JSON API that the page reads.

interface Status {
  time: string;
  started: string;
  source: "proxy" | "watch";
  unavailable: { kind: string; reason: string }[];
  replay: { revision: number; last_revision: number; done: boolean } | null;
  skipped: number;
  database: { bytes: number; quota_bytes: number | null } | null;
}

interface Traffic {
  writes_per_second: number;
  bytes_per_second: number;
  conflicts_per_second: number;
  limited_per_second: number;
  reads_per_second: number;
  misses_per_second: number;
  value_bytes: number;
  writes: number;
  history: number[];
}

/** A key, or else a namespace or resource. */
interface Row extends Traffic {
  key?: string;
  name: string;
  findings?: string[];
}

interface Finding {
  kind: string;
  resource: string;
  namespace: string | null;
  key: string | null;
  fields: string[];
  writers: string[];
  ranges?: { name: string; range: string }[];
  summary: string;
  evidence: Record<string, unknown>;
  advice: string;
  rule: string | null;
  since: string | null;
  until: string | null;
}

interface Findings {
  findings: Finding[];
  recent: Finding[];
  status: Status;
}

interface RangeView {
  name: string;
  range: string;
  key: string;
  unit: string;
  used: number;
  capacity: number;
  stale: boolean;
  within: string | null;
  value_bytes: number | null;
  bytes_per_changed_bit: number | null;
  full_in_seconds: number | null;
  leaked: number | null;
  owners_known: boolean;
  map: { first: string; last: string; cell_size: number; cells: number[] };
  recent: { time: string; action: "allocated" | "released"; item: string; owner: string | null; cell: number }[];
}

interface Rule {
  name: string;
  mode: "observe" | "enforce";
  settings: {
    resource: string | null;
    namespace: string | null;
    prefix: string | null;
    key: string | null;
    operations: string[] | null;
    above_quota: number | null;
    per: string;
    writes_per_second: number | null;
    bytes_per_second: number | null;
  };
  effect: {
    delayed: number;
    refused: number;
    delayed_per_second: number;
    refused_per_second: number;
    last_key: string;
  } | null;
  other_mode_effect: Rule["effect"];
  warnings: string[];
}

interface Savings {
  writes: number;
  bytes: number;
  writes_per_second: number;
  bytes_per_second: number;
}

interface Limits {
  rules: Rule[];
  shield: { enabled: boolean; saved: Savings; would_save: Savings };
  status: Status;
}

interface Change {
  time: string | null;
  revision: number;
  operation: string;
  value_bytes: number;
  fields: { path: string; change: string }[];
  more_fields: number;
  writer: string | null;
  note: string | null;
}

interface Activity extends Traffic {
  tracked: true;
  encoding: string | null;
  fields: { name: string; count: number }[];
  writers: string[];
  changes: Change[];
}

type Explanation = Findings & {
  key: string;
  about: string;
  ranges: RangeView[];
  commands: string[];
  similar: string[];
} & (Activity | { tracked: false });

type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined>;
