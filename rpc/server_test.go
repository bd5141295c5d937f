package rpc_test

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client/lapsetest"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// door is a node as a program in another language sees it: gRPC with its default settings.
type door struct {
	lapsev1.LapseServiceClient
	conn *grpc.ClientConn
	node *lapsetest.Node
}

func open(t *testing.T) (context.Context, door) {
	t.Parallel()
	n := lapsetest.New(t)
	ctx, conn := connect(t, n.Address())
	return ctx, door{lapsev1.NewLapseServiceClient(conn), conn, n}
}

func connect(t *testing.T, address string) (context.Context, *grpc.ClientConn) {
	return connectOver(t, address, insecure.NewCredentials())
}

func connectOver(t *testing.T, address string, transport credentials.TransportCredentials) (context.Context, *grpc.ClientConn) {
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(transport)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(func() {
		cancel()
		equal(t, conn.Close(), nil)
	})
	return ctx, conn
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

const serviceName = "lapse.v1.LapseService"

func TestHealthFollowsReadiness(t *testing.T) {
	t.Parallel()
	s := must(server.Start(server.Ephemeral(t.TempDir())))
	t.Cleanup(func() { equal(t, s.Close(), nil) })
	ctx, conn := connect(t, s.Address)
	health := grpc_health_v1.NewHealthClient(conn)
	changes := must(health.Watch(ctx, &grpc_health_v1.HealthCheckRequest{}))

	expect := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
		t.Helper()
		for got := must(changes.Recv()); got.Status != want; {
			got = must(changes.Recv())
		}
		for _, name := range []string{"", serviceName} {
			equal(t, must(health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: name})).Status, want)
			equal(t, must(health.List(ctx, &grpc_health_v1.HealthListRequest{})).Statuses[name].GetStatus(), want)
		}
		ping := must(lapsev1.NewLapseServiceClient(conn).Ping(ctx, &lapsev1.PingRequest{}))
		equal(t, ping.Ready, want == grpc_health_v1.HealthCheckResponse_SERVING)
	}
	expect(grpc_health_v1.HealthCheckResponse_SERVING)
	equal(t, status.Code(errOf(health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "other"}))), codes.NotFound)
	s.Node.Drain(ctx)
	expect(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
}

func TestReflectionDescribesTheService(t *testing.T) {
	ctx, d := open(t)
	stream := must(grpc_reflection_v1.NewServerReflectionClient(d.conn).ServerReflectionInfo(ctx))
	equal(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
	}), nil)
	listed := must(stream.Recv()).GetListServicesResponse().GetService()
	equal(t, slices.ContainsFunc(listed, func(s *grpc_reflection_v1.ServiceResponse) bool { return s.Name == serviceName }), true)

	equal(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: serviceName},
	}), nil)
	if files := must(stream.Recv()).GetFileDescriptorResponse().GetFileDescriptorProto(); len(files) < 2 {
		t.Errorf("got %d files, want the service's and its imports", len(files))
	}
}
