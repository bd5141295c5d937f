package importer

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
)

func TestImportedCSVIsFoundThroughTheIndexesOfATable(t *testing.T) {
	config := server.Ephemeral(t.TempDir())
	config.DynamoDB, config.Logger = config.Listen, slog.New(slog.DiscardHandler)
	s := must(server.Start(config))
	defer func() { must(0, s.Close()) }()
	db := must(client.Dial(t.Context(), []string{s.Address}))
	defer func() { must(0, db.Close()) }()
	aws := testaws.New(testaws.Config{Addresses: []string{s.DynamoDBAddress}})
	defer aws.Close()

	keys := map[string]types.AttributeValue{"zip": testaws.S("10115"), "since": testaws.S("2030-01-01T00:00:00Z"), "floor": testaws.N(3)}
	table := testaws.Table("people")
	for name, kind := range map[string]types.ScalarAttributeType{"zip": "S", "since": "S", "floor": "N"} {
		table.AttributeDefinitions = append(table.AttributeDefinitions, types.AttributeDefinition{AttributeName: &name, AttributeType: kind})
		table.GlobalSecondaryIndexes = append(table.GlobalSecondaryIndexes, types.GlobalSecondaryIndex{
			IndexName: &name, Projection: &types.Projection{ProjectionType: types.ProjectionTypeAll},
			KeySchema: []types.KeySchemaElement{{AttributeName: &name, KeyType: types.KeyTypeHash}},
		})
	}
	must(aws.CreateTable(t.Context(), table))

	var remarks []string
	must(Run(t.Context(), db, strings.NewReader("id,zip,since,floor\n1,10115,2030-01-01T00:00:00Z,3\n"), Options{
		Collection: "people", Remark: func(text string) { remarks = append(remarks, text) }, Progress: func(int64, int) {},
	}))
	expect(t, "the remarks", remarks)
	for name, value := range keys {
		found := must(aws.Query(t.Context(), &dynamodb.QueryInput{
			TableName: table.TableName, IndexName: &name, KeyConditionExpression: new("#k = :v"),
			ExpressionAttributeNames: map[string]string{"#k": name}, ExpressionAttributeValues: map[string]types.AttributeValue{":v": value},
		}))
		if found.Count != 1 {
			t.Errorf("the index on %s has %d items", name, found.Count)
		}
	}
}
