// The messages of api/*.proto that the pages read, as JSON has them: zero values are left out, and 64-bit numbers are strings.

export interface Resources { milliCpu?: string; memMib?: string; counts?: Record<string, string> }
export interface Point { at: string; offered?: Resources; held?: Resources; leased?: Resources; used?: Resources }
export interface Timeline { status: Status; points?: Point[]; latest?: Point; now: string }

export interface Status {
  version: string; user: string; admin?: boolean; outerManager: string; master?: string; subscribed?: boolean; warnings?: string[];
  agents?: number; nodes?: number; apps?: number; leases?: number; waiting?: string; total?: Resources; leased?: Resources;
}

export interface Queue {
  path: string; weight?: number; policy?: string; min?: Resources; max?: Record<string, string>; used?: Resources;
  waiting?: string; wanted?: Resources; fairShare?: Resources; runningApps?: number; heldApps?: number; maxApps?: number;
  stopped?: boolean;
}

export interface NodeInfo {
  id: string; host: string; state?: string; held?: Resources; leased?: Resources; leases?: number; enforcement?: string;
  problem?: string; attributes?: Record<string, string>; profile?: string; outdated?: boolean;
  load?: { host?: Resources; leases?: Resources; outside?: Resources };
  drain?: { reason?: string; deadline?: string }; maintenance?: { start: string };
}

export interface Waiting {
  ask?: string; grows?: string; size?: Resources; missing?: number; cause?: string; reason?: string; help?: string; since?: string;
  ahead?: { name: string; holding?: Resources; fairShare?: Resources }[];
}

export interface App {
  id: string; name?: string; user: string; queue?: string; state?: string; leased?: Resources; leases?: number; waiting?: Waiting[];
  startedAt?: string; endedAt?: string; message?: string;
  job?: { copies?: number; succeeded?: number; failed?: number; attached?: boolean; after?: { app: string; any?: boolean; state?: string }[] };
  alias?: string; outcome?: { diagnostics?: string; stderrTail?: string };
}

export interface Lease {
  id: string; app: string; user: string; queue?: string; size?: Resources; host?: string; grantedAt?: string; expiresAt?: string;
  preemptAt?: string; devices?: string[]; ports?: number[]; alias?: string; attempt?: { copy?: number; try?: number };
  ending?: { cause?: string; message?: string; exitCode?: number; at?: string; consumed?: { peakMemMib?: string } };
}

export interface Copy { index?: number; line?: string; state?: string; lease?: Lease }

export interface Inspection { why: { app: App; lease?: Lease }; mayKill?: boolean; mayReadLogs?: boolean; mayRetry?: boolean; gang?: boolean }

export interface LogLine { start?: string; end?: string; file?: string; parts?: { text: string; styles?: string[] }[] }

export interface Pool {
  spec: { name: string; size?: Resources; min?: number; max?: number; shared?: boolean };
  owner: string;
  users?: {
    user?: string; app?: string; target?: number; ready?: number; starting?: number; busy?: number;
    hits?: string; misses?: string; problem?: string;
  }[];
}

export interface Instance {
  id: string; profile?: string; service?: string; state?: string; size?: Resources; constraints?: string[]; host?: string; reason?: string;
}

export interface Calls {
  "Dashboard/Status": Timeline;
  "Dashboard/ListNodes": { nodes?: NodeInfo[]; next?: string };
  "Dashboard/ListApps": { apps?: App[]; next?: string };
  "Dashboard/ListLeases": { leases?: Lease[]; next?: string };
  "Dashboard/ListCopies": { copies?: Copy[]; next?: string };
  "Dashboard/Why": Inspection;
  "Dashboard/Logs": { lines?: LogLine[]; omitted?: string; files?: string[]; problem?: string };
  "Manager/Status": Status;
  "Manager/ListLeases": { leases?: Lease[]; next?: string };
  "Manager/ListQueues": { queues?: Queue[]; total?: Resources; notes?: string[]; problem?: string };
  "Manager/ListPools": { pools?: Pool[] };
  "Manager/ListInstances": { instances?: Instance[]; profiles?: Record<string, Resources>; services?: string[] };
  "Manager/Kill": { alreadyEnded?: boolean };
  "Manager/Retry": App;
  "Manager/FlexUp": { instances?: string[] };
  "Manager/FlexDown": { instances?: string[] };
}
