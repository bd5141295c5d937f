// Package lapsev1 is Lapse's gRPC API, generated from the .proto files beside it.
//
// Go programs usually want package client, which adds leader discovery, safe
// retries and watches that resume.
package lapsev1

// ClusterIDKey is the key of the gRPC metadata in which a call can name the cluster that it is
// meant for.
const ClusterIDKey = "lapse-cluster-id"
