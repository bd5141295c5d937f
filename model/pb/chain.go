package pb

// Chained converts a command, which must be a write, to an element of Command.Chain: a list of
// further writes that are sent and applied with another command.
func (c *Command) Chained() *ChainedWrite {
	return &ChainedWrite{RequestId: c.RequestId, Write: c.GetWrite(), Token: c.Token, DoorReply: c.DoorReply, Guards: c.Guards}
}

// Command is the reverse of Command.Chained.
func (w *ChainedWrite) Command() *Command {
	return &Command{RequestId: w.RequestId, Kind: &Command_Write{Write: w.Write}, Token: w.Token, DoorReply: w.DoorReply, Guards: w.Guards}
}
