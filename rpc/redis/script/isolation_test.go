package script

import (
	"strings"
	"testing"
)

// The script visits every table that it can reach from its globals and from strings, and tries every way to change it.
const changeEverything = `
local seen, changed, count = {}, {}, 0
local function visit(t, path)
  if type(t) ~= 'table' or seen[t] or t == KEYS or t == ARGV then return end
  seen[t], count = true, count + 1
  for name, change in pairs({
    assign = function() t.leak = 1 end,
    overwrite = function() t[next(t)] = nil end,
    rawset = function() rawset(t, 1, 1) end,
    setmetatable = function() setmetatable(t, {}) end,
    insert = function() table.insert(t, 1) end,
    remove = function() table.remove(t) end,
    sort = function() table.sort(t) end,
    newindex = function() setmetatable({}, {__newindex = t}).leak = 1 end,
  }) do
    if pcall(change) then changed[#changed + 1] = path .. ' by ' .. name end
  end
  visit(getmetatable(t), path .. ' metatable')
  for k, v in pairs(t) do visit(v, path .. '.' .. k) end
end
visit(_G, '_G')
visit(getmetatable(''), 'string metatable')
return {seen[redis] and seen[string] and seen[cjson], changed}`

func TestSharedTablesCannotBeChanged(t *testing.T) {
	if got := mustEval(t, changeEverything); got != "[1, []]" {
		t.Errorf("got %s", got)
	}
}

func TestARunSeesNothingOfAnEarlierOne(t *testing.T) {
	s := mustCompile(t, `
		local found = {#KEYS, #ARGV, KEYS.leak or 0, getmetatable(ARGV) or 0, tostring({})}
		KEYS.leak, KEYS[2] = 'secret', 'secret'
		setmetatable(ARGV, {'secret'})
		return found`)
	keys := []string{"key"}
	for range 2 {
		reply, err := s.Run(newFakeHost(), keys, nil)
		if want := `[1, 0, 0, 0, "table: 0x00000001"]`; err != nil || render(reply) != want {
			t.Errorf("got %s, %v; want %s", render(reply), err, want)
		}
	}
}

func TestEachRunHasItsOwnRandomNumbers(t *testing.T) {
	const draw, seed = "return math.random(1e9) .. math.random(1e9)", "math.randomseed(7) "
	seeded := mustEval(t, seed+draw)
	if again := mustEval(t, seed+draw); again != seeded || !strings.HasPrefix(seeded, `"`) {
		t.Errorf("one seed gave %s and %s", seeded, again)
	}
	mustEval(t, seed)
	if first, second := mustEval(t, draw), mustEval(t, draw); first == seeded || first == second {
		t.Errorf("runs without a seed gave %s and %s, and one with a seed %s", first, second, seeded)
	}
}
