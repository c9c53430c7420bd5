-- The default policy, for a network that does not know which services its customers run.

-- Every flow gets a generous budget. A flow that floods goes into debt and is cut off, and SYNs, ICMP and
-- fragments get 5% of the rate.
local ordinary = weir.grant { program = "grantedv2", rate = "20mbit", burst = "2MB", lifetime = "2m" }

-- A reply may answer a customer's request, or a forged one. Under pressure, all new ones share their
-- destination's reply budget. The flow asks again at once: a real connection's next packets earn the ordinary
-- grant, and a reflector's do not. There is no program, so a download carries no debt from its first moments.
local reply = weir.grant {
  reply = true, rate = "2mbit", burst = "64KB", lifetime = "2m", renew_after = "10ms", renew_every = "250ms",
}

-- UDP services that are known to amplify.
local reflects = {}
for _, port in ipairs {
  17, 19, 53, 69, 111, 123, -- QOTD, chargen, DNS, TFTP, portmap, NTP
  137, 161, 389, 427, 520, 1434, -- NetBIOS, SNMP, CLDAP, SLP, RIP, SQL Server
  1900, 3283, 3702, 5353, -- SSDP, Apple Remote Desktop, WS-Discovery, mDNS
  5683, 10001, 11211, -- CoAP, Ubiquiti discovery, memcached
} do
  reflects[port] = true
end

function decide(packet)
  if packet.syn and packet.ack then return reply end
  if packet.proto == "udp" and reflects[packet.sport] and packet.dport >= 1024 then return reply end
  return ordinary
end
