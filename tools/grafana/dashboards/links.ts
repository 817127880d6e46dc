// The links between the dashboards.

export const DASHBOARDS = {
  cluster: "Cluster",
  node: "Node",
  job: "Job",
  user: "User or account",
};
export type DashboardName = keyof typeof DASHBOARDS;

export interface Link {
  title: string;
  url: string;
}

export function dashboardUrl(name: DashboardName, ...parameters: string[]): string {
  return `/d/jobwatt-${name}?${[...parameters, "${datasource:queryparam}", "${cluster:queryparam}"].join("&")}`;
}

/** A link from a table's cell, which holds the value for the other dashboard's variable. */
function fromCell(name: DashboardName, variable: string): Link {
  const value = `var-${variable}=\${__value.raw:percentencode}`;
  return { title: `Open this ${variable}`, url: dashboardUrl(name, value, "${__url_time_range}") };
}

export const NODE_LINK = fromCell("node", "node");
export const USER_LINK = fromCell("user", "user");
export const ACCOUNT_LINK = fromCell("user", "account");

// A job opens at its own times, which `JobLinks` puts in the labels `from` and `to`.
function jobLink(id: string, labels: string): Link {
  const parameters = [`var-job_id=\${${id}:percentencode}`, `from=\${${labels}.from}`, `to=\${${labels}.to}`];
  return { title: "Open this job", url: dashboardUrl("job", ...parameters) };
}

export const JOB_LINK_IN_TABLE = jobLink("__value.raw", "__data.fields");
export const JOB_LINK_IN_GRAPH = jobLink("__field.labels.id", "__field.labels");
