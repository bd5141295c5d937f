package pb

// Chained returns a command, which is a write, in the form that it has in another command's chain.
func (c *Command) Chained() *ChainedWrite {
	return &ChainedWrite{RequestId: c.RequestId, Write: c.GetWrite(), Token: c.Token, DoorReply: c.DoorReply, Guards: c.Guards}
}

// Command is the reverse of Command.Chained.
func (w *ChainedWrite) Command() *Command {
	return &Command{RequestId: w.RequestId, Kind: &Command_Write{Write: w.Write}, Token: w.Token, DoorReply: w.DoorReply, Guards: w.Guards}
}
