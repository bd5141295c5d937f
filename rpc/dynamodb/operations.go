package dynamodb

import (
	"context"
	"strings"
)

const tablesAPI, streamsAPI = "DynamoDB_20120810.", "DynamoDBStreams_20120810."

// operations has the handler of each operation, by the header X-Amz-Target.
var operations = map[string]func(*call) ([]byte, error){
	tablesAPI + "CreateTable":        decoding((*call).createTable),
	tablesAPI + "DescribeTable":      decoding((*call).describeTable),
	tablesAPI + "ListTables":         decoding((*call).listTables),
	tablesAPI + "UpdateTable":        decoding((*call).updateTable),
	tablesAPI + "DeleteTable":        decoding((*call).deleteTable),
	tablesAPI + "UpdateTimeToLive":   decoding((*call).updateTimeToLive),
	tablesAPI + "DescribeTimeToLive": decoding((*call).describeTimeToLive),
	tablesAPI + "TagResource":        decoding((*call).tagResource),
	tablesAPI + "UntagResource":      decoding((*call).untagResource),
	tablesAPI + "ListTagsOfResource": decoding((*call).listTags),
	tablesAPI + "GetItem":            decoding((*call).getItem),
	tablesAPI + "PutItem":            decoding((*call).putItem),
	tablesAPI + "UpdateItem":         decoding((*call).updateItem),
	tablesAPI + "DeleteItem":         decoding((*call).deleteItem),
	tablesAPI + "Query":              decoding((*call).query),
	tablesAPI + "Scan":               decoding((*call).scan),
	tablesAPI + "BatchGetItem":       decoding((*call).batchGetItem),
	tablesAPI + "BatchWriteItem":     decoding((*call).batchWriteItem),
	tablesAPI + "TransactGetItems":   decoding((*call).transactGetItems),
	tablesAPI + "TransactWriteItems": decoding((*call).transactWriteItems),

	tablesAPI + "DescribeEndpoints":                   decoding((*call).describeEndpoints),
	tablesAPI + "DescribeLimits":                      decoding((*call).describeLimits),
	tablesAPI + "DescribeContinuousBackups":           decoding((*call).describeContinuousBackups),
	tablesAPI + "UpdateContinuousBackups":             decoding((*call).updateContinuousBackups),
	tablesAPI + "DescribeKinesisStreamingDestination": decoding((*call).describeKinesisDestination),
	tablesAPI + "DescribeContributorInsights":         decoding((*call).describeContributorInsights),
	tablesAPI + "UpdateContributorInsights":           decoding((*call).updateContributorInsights),
	tablesAPI + "ListContributorInsights":             decoding((*call).listContributorInsights),
	tablesAPI + "GetResourcePolicy":                   decoding((*call).getResourcePolicy),
	tablesAPI + "DeleteResourcePolicy":                decoding((*call).deleteResourcePolicy),

	streamsAPI + "ListStreams":      decoding((*call).listStreams),
	streamsAPI + "DescribeStream":   decoding((*call).describeStream),
	streamsAPI + "GetShardIterator": decoding((*call).getShardIterator),
	streamsAPI + "GetRecords":       decoding((*call).getRecords),
}

func operationName(target string) string { return target[strings.LastIndexByte(target, '.')+1:] }

// features pairs a substring of an unsupported operation's name with the feature that the operation belongs to.
// It is used for the error message.
var features = [][2]string{
	{"Execute", "PartiQL"}, {"GlobalTable", "global tables"}, {"Replica", "global tables"}, {"Kinesis", "Kinesis destinations"},
	{"Backup", "AWS backups; see lapse backup"}, {"Restore", "AWS backups; see lapse restore"},
	{"Export", "exports to S3; see lapse export"}, {"Import", "imports from S3; see lapse import"},
	{"ResourcePolicy", "resource policies; see lapse token"}, {"Vector", "vector indexes"}, {"Bulk", "bulk operations; see lapse import"},
}

func unsupported(target string) error {
	name := operationName(target)
	for _, feature := range features {
		if strings.Contains(name, feature[0]) {
			return unknownOperation.with("%.80s is not supported: Lapse has no %s", name, feature[1])
		}
	}
	return unknownOperation.with("Lapse does not support the operation %.80q", target)
}

// call is one request that has been admitted and authenticated.
type call struct {
	*service
	ctx    context.Context
	target string
	body   []byte
	// region is the region that the request was signed for, if any.
	region string
	// host is the address to which the client sent the request.
	host string
	attempt
}
