package dynamodb_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/lapse/lapse/testkit/testaws"
)

func TestTheEndpointDescribesItself(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	resp, err := http.DefaultClient.Do(need(http.NewRequestWithContext(f.ctx, http.MethodGet, "http://"+f.DynamoDBAddress, nil))(t))
	f.must(err)
	defer func() { f.must(resp.Body.Close()) }()
	if body := string(need(io.ReadAll(resp.Body))(t)); resp.StatusCode != http.StatusOK || !strings.HasPrefix(body, "healthy") {
		t.Errorf("a health check gives %d %q", resp.StatusCode, body)
	}
	endpoints := need(f.sdk(testaws.Config{}).DescribeEndpoints(f.ctx, &dynamodb.DescribeEndpointsInput{}))(t).Endpoints
	if len(endpoints) != 1 || *endpoints[0].Address != f.DynamoDBAddress || endpoints[0].CachePeriodInMinutes < 1 {
		t.Errorf("the endpoints are %+v", endpoints)
	}
}

func TestAGzippedRequestIsUnpackedUpToTheLimit(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	pack := func(text string) string {
		var packed strings.Builder
		w := gzip.NewWriter(&packed)
		need(io.WriteString(w, text))(t)
		f.must(w.Close())
		return packed.String()
	}
	for body, want := range map[string]string{
		pack(`{"Limit": 1}`):                     `{"TableNames":[]}`,
		pack("{}" + strings.Repeat(" ", 16<<20)): "RequestEntityTooLargeException",
		pack(`{"Limit": 1}`)[:20]:                "SerializationException",
		"{}":                                     "SerializationException",
	} {
		if _, reply := f.post("ListTables", body, "Content-Encoding", "gzip"); !strings.Contains(reply, want) {
			t.Errorf("a body of %d bytes gives %s; want %s", len(body), reply, want)
		}
	}
}
