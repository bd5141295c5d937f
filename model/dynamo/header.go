package dynamo

// ClusterHeader is the header in which the door's reply to DescribeLimits gives the cluster's id. lapse migrate
// uses it to distinguish its target from its source.
const ClusterHeader = "Lapse-Cluster-Id"
