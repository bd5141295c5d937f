package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// healthService reports a node's readiness as it is at the moment of asking.
type healthService struct {
	grpc_health_v1.UnimplementedHealthServer
	node *node.Node
}

func (h healthService) of(service string) *grpc_health_v1.HealthCheckResponse {
	response := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}
	if service != "" && service != lapsev1.LapseService_ServiceDesc.ServiceName {
		response.Status = grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN
	} else if h.node.Ready() {
		response.Status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	return response
}

func (h healthService) Check(_ context.Context, req *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	response := h.of(req.Service)
	if response.Status == grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Error(codes.NotFound, "there is no such service")
	}
	return response, nil
}

func (h healthService) List(context.Context, *grpc_health_v1.HealthListRequest) (*grpc_health_v1.HealthListResponse, error) {
	return &grpc_health_v1.HealthListResponse{Statuses: map[string]*grpc_health_v1.HealthCheckResponse{
		"": h.of(""), lapsev1.LapseService_ServiceDesc.ServiceName: h.of(""),
	}}, nil
}

func (h healthService) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	// This call needs no token and never ends. It is therefore marked as waiting for its client, which lets
	// admission close its connection when a watch or a cursor needs the memory.
	request := admission.From(stream.Context())
	if err := request.MakeLongLived(stream.Context(), 0); err != nil {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	request.AwaitClient(0)
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	var sent grpc_health_v1.HealthCheckResponse_ServingStatus
	for {
		if response := h.of(req.Service); response.Status != sent {
			if err := stream.Send(response); err != nil {
				return err
			}
			sent = response.Status
		}
		select {
		case <-ticker.C:
		case <-h.node.Stopping():
			// An open stream would delay the member's shutdown.
			if response := h.of(req.Service); response.Status != sent {
				return stream.Send(response)
			}
			return nil
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}
