// Made from the API's description by tests/control/dashboard/types.rs.
export type Action = {
  attack: Part;
  explanation: string;
  ids: Array<number>;
  normal: Part;
  number: number;
  packets: number;
  rules: Array<string>;
  since_ms: number;
  state: ActionState;
};
export type ActionState = "suggested" | "enforced" | "expired" | "removed" | "lapsed";
export type AddedRule = {
  expires_in_ms: number | null;
  id: number;
  last: boolean;
  left_out: boolean;
  packets: number;
  rule: string;
  tenant: string | null;
};
export type Approval = {
  actions: Array<number> | null;
};
export type BgpStatus = {
  announced: number;
  drained: boolean;
  drained_tenants: Array<string>;
  prefixes: number;
};
export type Changed = {
  change: number;
  ids: Array<number>;
  undo_in_ms: number | null;
  warnings: Array<string>;
};
export type Cluster = {
  change: number;
  etcd: Array<EtcdMember>;
  members: Array<ClusterMember>;
  name: string;
  placer: string | null;
  reachable: boolean;
};
export type ClusterMember = {
  applied: number;
  engaged: Array<string>;
  name: string;
  problems: Array<string>;
  role: string;
  site: string;
};
export type Contract = {
  digest: string;
  neighbours: Array<string>;
  rules: string | null;
  rules_version: number;
  since_ms: number | null;
  state: string;
  stateless: boolean;
  tenant: string;
};
export type ContractList = {
  contracts: Array<Contract>;
};
export type Counter = {
  bytes: number;
  outcome: string;
  packets: number;
  reason: string | null;
  tenant: string;
};
export type CounterList = {
  counters: Array<Counter>;
};
export type Defence = {
  defence: string;
  explanation: string;
  vector: string;
};
export type EtcdMember = {
  bytes: number;
  leader: boolean;
  problem: string | null;
  url: string;
};
export type FileRule = {
  line: number;
  packets: number;
  rule: string;
  tenant: string;
};
export type FileRuleList = {
  rules: Array<FileRule>;
  total: number;
};
export type FindingList = {
  findings: Array<unknown>;
};
export type Incident = {
  actions: Array<Action>;
  cause: string;
  course: Array<Reading>;
  defences: Array<Defence>;
  ended_ms: number | null;
  id: number;
  merged_into: number | null;
  peak: Load;
  problem: string | null;
  rate: Load;
  sample: Array<IncidentPacket>;
  started_ms: number;
  tenant: string;
  undo: string | null;
  vectors: Array<VectorLoad>;
  victim: string;
};
export type IncidentList = {
  incidents: Array<Incident>;
};
export type IncidentPacket = {
  added_rule: number | null;
  length: number;
  outcome: string;
  packet: string;
  reason: string | null;
  rule: number | null;
  summary: string;
  tenant: string;
  time_us: number;
  weight: number | null;
};
export type Load = {
  bps: number;
  pps: number;
};
export type Part = {
  bytes: number;
  packets: number;
};
export type Reading = {
  bps: number;
  pps: number;
  time_ms: number;
};
export type Refusal = {
  error: string;
  item: number | null;
};
export type RosterList = {
  rosters: Array<RosterStatus>;
};
export type RosterStatus = {
  attested: number;
  digest: string | null;
  offenders: Array<string>;
  required: boolean;
  revoked_clients: number;
  revoked_verifiers: Array<number>;
  tenant: string;
  unchecked: number;
  verifiers: Array<number>;
};
export type RuleList = {
  rules: Array<AddedRule>;
  total: number;
};
export type Scope = {
  read_only: boolean;
  tenant: string | null;
};
export type Status = {
  bgp: BgpStatus | null;
  engaged: Array<string>;
  feed_items: number;
  io: string;
  problems: Array<string>;
  role: string;
  state: string;
  tenants: number;
  unconfirmed: number;
  uptime_ms: number;
  version: string;
  workers: number;
};
export type Talker = {
  bps: number;
  dropped_bps: number;
  name: string;
  pps: number;
  reason: string | null;
  would_drop_bps: number;
};
export type Talkers = {
  talkers: Array<Talker>;
  window_ms: number;
};
export type Tenant = {
  admission: string;
  detection: string;
  engaged: boolean;
  grantor: string | null;
  link_bps: number;
  monitor: boolean;
  name: string;
  prefixes: Array<string>;
};
export type TenantList = {
  tenants: Array<Tenant>;
};
export type VectorLoad = {
  peak: Load;
  vector: string;
};
