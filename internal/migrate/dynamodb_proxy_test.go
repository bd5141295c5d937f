package migrate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// readOperations are all the operations that a migration may send to DynamoDB.
var readOperations = []string{
	"DescribeTable", "DescribeTimeToLive", "DescribeContinuousBackups", "ListTagsOfResource", "Scan", "BatchGetItem",
	"DescribeStream", "GetShardIterator", "GetRecords", "DescribeLimits",
}

type object = map[string]any

// dynamoHook can answer a request in the source's place. It returns nil to pass the request on.
type dynamoHook func(operation string, request object) object

// dynamoProxy stands in front of the source. It fails the test if an operation could write, or read an old item.
type dynamoProxy struct {
	*httptest.Server
	// mu is held while the hook runs.
	mu   sync.Mutex
	hook dynamoHook
}

func (p *dynamoProxy) locked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *dynamoProxy) intercept(hook dynamoHook) { p.locked(func() { p.hook = hook }) }

func startDynamoProxy(t *testing.T, source string) *dynamoProxy {
	p, forward := &dynamoProxy{}, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: source})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		var request, reply object
		body, err := io.ReadAll(r.Body)
		if err != nil || json.Unmarshal(body, &request) != nil {
			return // The migration has been stopped.
		}
		readsItems := operation == "Scan" || operation == "BatchGetItem"
		if !slices.Contains(readOperations, operation) || readsItems && !bytes.Contains(body, []byte(`"ConsistentRead":true`)) {
			t.Errorf("the source was sent %s %s", operation, body)
		}
		p.locked(func() {
			if p.hook != nil {
				reply = p.hook(operation, request)
			}
		})
		if r.Body = io.NopCloser(bytes.NewReader(body)); reply == nil {
			forward.ServeHTTP(w, r)
			return
		}
		if w.Header().Set("Content-Type", "application/x-amz-json-1.0"); reply["__type"] != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
		_ = json.NewEncoder(w).Encode(reply)
	}))
	t.Cleanup(p.Close)
	return p
}

func exception(name string) object {
	return object{"__type": "com.amazonaws.dynamodb.v20120810#" + name, "message": "as the test says"}
}

// fakeShard is a shard whose records each name one id. A record's sequence number is its place, from 1.
type fakeShard struct {
	id, parent string
	ids        []string
	closed     bool
	// trimmed counts the records that are gone, and delivered is the last that has been sent.
	trimmed, delivered int
}

// fakeStream behaves as DynamoDB Streams may, and Lapse never does: it lists one shard on a page, sends an empty
// page before each record, and lets every fifth iterator expire.
type fakeStream struct {
	t      *testing.T
	shards []*fakeShard
	reads  int
}

func (s *fakeStream) find(id any) int {
	return slices.IndexFunc(s.shards, func(sh *fakeShard) bool { return sh.id == id })
}

func (s *fakeStream) answer(operation string, request object) object {
	switch operation {
	case "DescribeStream":
		next := s.find(request["ExclusiveStartShardId"]) + 1
		sh, numbers := s.shards[next], object{"StartingSequenceNumber": "1"}
		listed := object{"ShardId": sh.id, "SequenceNumberRange": numbers}
		description := object{"StreamStatus": "ENABLED", "Shards": []object{listed}}
		if sh.closed {
			numbers["EndingSequenceNumber"] = strconv.Itoa(len(sh.ids))
		}
		if sh.parent != "" {
			listed["ParentShardId"] = sh.parent
		}
		if next+1 < len(s.shards) {
			description["LastEvaluatedShardId"] = sh.id
		}
		return object{"StreamDescription": description}
	case "GetShardIterator":
		sh := s.shards[s.find(request["ShardId"])]
		after := sh.trimmed
		if request["ShardIteratorType"] == "AFTER_SEQUENCE_NUMBER" {
			after = must(strconv.Atoi(request["SequenceNumber"].(string)))
		}
		if after < sh.trimmed {
			return exception("TrimmedDataAccessException")
		}
		return object{"ShardIterator": fmt.Sprint(sh.id, " ", after, " ", false)}
	case "GetRecords":
		return s.records(request["ShardIterator"].(string))
	}
	return nil
}

func (s *fakeStream) records(iterator string) object {
	var id string
	var after int
	var skipped bool
	must(fmt.Sscan(iterator, &id, &after, &skipped))
	if s.reads++; s.reads%5 == 0 && !skipped {
		return exception("ExpiredIteratorException")
	}
	sh, reply := s.shards[s.find(id)], object{"Records": []object{}}
	if skipped && after < len(sh.ids) {
		if i := s.find(sh.parent); i >= 0 && s.shards[i].delivered < len(s.shards[i].ids) {
			s.t.Errorf("the shard %s was read before its parent", sh.id)
		}
		reply["Records"] = []object{{"eventName": "MODIFY", "dynamodb": object{
			"Keys": object{"id": object{"S": sh.ids[after]}}, "SequenceNumber": strconv.Itoa(after + 1), "ApproximateCreationDateTime": time.Now().Unix(),
		}}}
		after++
		sh.delivered = after
	}
	if !sh.closed || after < len(sh.ids) {
		reply["NextShardIterator"] = fmt.Sprint(sh.id, " ", after, " ", !skipped)
	}
	return reply
}
