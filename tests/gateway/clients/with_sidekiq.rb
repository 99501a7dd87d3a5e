# Sidekiq, with one tag in the names of the queues that a worker waits on.
require "fileutils"
require "sidekiq"

class Touch
  include Sidekiq::Worker
  sidekiq_options queue: "{jobs}usual"

  def perform(path)
    FileUtils.touch(path)
  end
end

if $PROGRAM_NAME == __FILE__
  $stdout.sync = true
  Sidekiq.logger = Logger.new($stderr)
  $stdin.each_line(chomp: true) do |path|
    Touch.perform_async(path)
    puts '"sent"'
  end
end
